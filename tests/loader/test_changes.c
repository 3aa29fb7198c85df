/* Tests changes to files between two steps of a read, which no end-to-end test can time. */
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/system.h"
#include "loader/adapter/adapter_files.h"
#include "loader/files/file_changes.h"
#include "loader/model/model_files.h"
#include "tests/harness/suite.h"

#define MODEL FIXTURES "/llama/model"
#define ADAPTER FIXTURES "/llama/adapters/b"

static Path scratch;

static void enter_scratch(void)
{
    char name[] = "/tmp/polylora-changes-XXXXXX";

    ck_assert(mkdtemp(name) != NULL && realpath(name, scratch.text) != NULL);
    ck_assert_int_eq(chdir(scratch.text), 0);
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place)
{
    (void)facts;
    (void)kind;
    (void)place;
    return remove(path);
}

static void remove_scratch(void)
{
    ck_assert_int_eq(nftw(scratch.text, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
}

static void write_file(const char *path, const char *text)
{
    FILE *stream = fopen(path, "w");

    ck_assert(stream != NULL && fputs(text, stream) >= 0 && fclose(stream) == 0);
}

START_TEST(a_write_that_keeps_the_size_and_time_is_seen)
{
    File file;

    write_file("file", "old");
    EXPECT_OK(file_open("file", &file));

    system_sleep(0.02); /* Timestamps move in ticks of up to 10 ms. */
    write_file("file", "new");
    struct timespec times[] = {file.when_opened.st_atim, file.when_opened.st_mtim};
    ck_assert_int_eq(utimensat(AT_FDCWD, "file", times, 0), 0);

    EXPECT_FAILURE(file_check_unchanged(&file), STATUS_INVALID_ARGUMENT, "changed");
    file_close(&file);
}
END_TEST

START_TEST(a_file_that_is_replaced_by_a_rename_stays_whole)
{
    File file;

    write_file("file", "old");
    EXPECT_OK(file_open("file", &file));

    system_sleep(0.02);
    write_file("next", "new");
    ck_assert_int_eq(rename("next", "file"), 0);

    EXPECT_OK(file_check_unchanged(&file));
    file_close(&file);
}
END_TEST

START_TEST(a_real_path_is_not_opened_through_a_new_link)
{
    Path path;
    File file;

    ck_assert_int_eq(mkdir("folder", 0700), 0);
    write_file("folder/file", "text");
    EXPECT_OK(path_join(scratch.text, "folder/file", &path));
    EXPECT_OK(file_open_real(path.text, &file));
    file_close(&file);

    ck_assert(rename("folder/file", "moved") == 0 && symlink("../moved", "folder/file") == 0);
    EXPECT_FAILURE(file_open_real(path.text, &file), STATUS_INVALID_ARGUMENT, "folder/file");

    ck_assert(rename("moved", "folder/file") == 0 && rename("folder", "moved") == 0);
    ck_assert_int_eq(symlink("moved", "folder"), 0);
    EXPECT_FAILURE(file_open_real(path.text, &file), STATUS_NOT_FOUND, "folder/file");
}
END_TEST

START_TEST(a_model_is_read_from_one_version_of_its_folder)
{
    ModelFiles *files = NULL;
    Digest digest;

    ck_assert_int_eq(symlink(MODEL, "current"), 0);
    EXPECT_OK(model_files_open("current", 0, (Progress){0}, &files));
    EXPECT_OK(model_files_finish(files, &digest));

    ck_assert(unlink("current") == 0 && symlink(FIXTURES "/untied/model", "current") == 0);
    EXPECT_FAILURE(model_files_finish(files, &digest), STATUS_INVALID_ARGUMENT, "changed");
    model_files_close(files);
}
END_TEST

START_TEST(a_stamp_follows_the_files_that_are_read)
{
    static const char *const names[] = {"adapter_config.json", TEXT_FILE_NAMES, NULL};

    ck_assert_int_eq(symlink(ADAPTER "/adapter_config.json", "adapter_config.json"), 0);
    ck_assert_int_eq(symlink(ADAPTER "/adapter_model.safetensors", "adapter_model.safetensors"), 0);
    Stamp before = stamp_files(".", names);

    write_file("trainer.log", "step 1");
    EXPECT_OK(stamp_check(before, stamp_files(".", names)));

    write_file("chat_template.jinja", "hi");
    EXPECT_FAILURE(stamp_check(before, stamp_files(".", names)), STATUS_INVALID_ARGUMENT,
                   "changed");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, enter_scratch, remove_scratch);
    tcase_add_test(tests, a_write_that_keeps_the_size_and_time_is_seen);
    tcase_add_test(tests, a_file_that_is_replaced_by_a_rename_stays_whole);
    tcase_add_test(tests, a_real_path_is_not_opened_through_a_new_link);
    tcase_add_test(tests, a_model_is_read_from_one_version_of_its_folder);
    tcase_add_test(tests, a_stamp_follows_the_files_that_are_read);
}
