#include "loader/model/model_name.h"

#include <limits.h>
#include <string.h>

#include "common/json/json.h"

#define LETTERS "abcdefghijklmnopqrstuvwxyz"
#define DIGITS "0123456789"
#define SEPARATORS "/\\"

/* Words that say where a copy is kept or who keeps it, and not which model it is. */
static const char filler_words[] =
    "hf meta unsloth huggingface transformers pytorch safetensors sharded model models weights "
    "pretrained checkpoint checkpoints ckpt snapshot snapshots data output outputs cache copy "
    "mirror "
    "local my prod current latest main";

/* The rest of a name from one of these words on describes a format, as in "-bnb-4bit". */
static const char format_words[] =
    "bnb gptq awq gguf mlx exl hqq quantized quantised bit bits int fp bf nf nvfp float bfloat";

/*
 * The parts of a name. "Mistral-7B-Instruct-v0.2" has the words "mistral", the size "7b", the
 * tuning "instruct" and the release "02".
 */
typedef struct {
    ModelName words;
    ModelName numbers; /* The generation, as in Llama 3.1, and dates. */
    ModelName size;
    ModelName release;
    ModelName tuning;
} Parts;

/* Appends as much of the text as fits. */
static void extend(ModelName *name, Text text)
{
    size_t used = strlen(name->text);
    size_t size = smaller(text.size, sizeof name->text - 1 - used);

    memcpy(name->text + used, text.data, size);
    name->text[used + size] = '\0';
}

static bool is_empty(const ModelName *name)
{
    return name->text[0] == '\0';
}

static bool equal(const ModelName *first, const ModelName *second)
{
    return strcmp(first->text, second->text) == 0;
}

static bool is_one_of(char character, const char *characters)
{
    return character != '\0' && strchr(characters, character) != NULL;
}

/* Takes the digits of a number such as "3.1". ModelScope's folders spell its point as "___". */
static ModelName take_number(const char **rest)
{
    ModelName digits = {0};

    for (;;) {
        size_t size = strspn(*rest, DIGITS);
        extend(&digits, (Text){*rest, size});
        *rest += size;

        size_t point = **rest == '.' ? 1 : starts_with(*rest, "___") ? 3 : 0;
        if (size == 0 || point == 0 || !is_one_of((*rest)[point], DIGITS)) {
            return digits;
        }
        *rest += point;
    }
}

/* Bytes outside ASCII count as letters. */
static ModelName take_word(const char **rest)
{
    ModelName word = {0};

    for (; is_one_of(**rest, LETTERS) || (unsigned char)**rest >= 0x80; ++*rest) {
        extend(&word, (Text){*rest, 1});
    }
    return word;
}

static void add_word(Parts *parts, const char *word)
{
    /* Qwen3-8B is the tuned twin of Qwen3-8B-Base. In other families the plain name is the base. */
    bool is_qwen3 = strstr(parts->words.text, "qwen") != NULL && parts->numbers.text[0] == '3';

    if (name_in(word, "instruct instruction inst chat it")) {
        extend(&parts->tuning, text_of(word));
    } else if (!name_in(word, filler_words) && (strcmp(word, "base") != 0 || is_qwen3)) {
        extend(&parts->words, text_of(word));
    }
}

/*
 * Adds the next number or word. Returns false at a word that names a format, which ends the name.
 */
static bool add_part(Parts *parts, const char **rest)
{
    ModelName number = take_number(rest);
    const char *after_number = *rest;
    ModelName word = take_word(rest);
    bool has_digits_after = is_one_of(**rest, DIGITS);

    /* Formats look like "4bit", "4-bit", "fp8", "w4a16" or "q4". */
    if (name_in(word.text, format_words) || starts_with(after_number, "-bit") ||
        (has_digits_after && name_in(word.text, "w q f"))) {
        return false;
    }

    if (!is_empty(&number) && name_in(word.text, "b m") && !has_digits_after &&
        is_empty(&parts->size) && !is_empty(&parts->words)) {
        parts->size = number;
        extend(&parts->size, text_of(word.text));
        return true;
    }

    extend(&parts->numbers, text_of(number.text));
    if (has_digits_after && strcmp(word.text, "v") == 0) {
        parts->release = take_number(rest);
    } else if (!is_empty(&word)) {
        add_word(parts, word.text);
    } else if (is_empty(&number)) {
        ++*rest;
    }
    return true;
}

static Parts parts_of(Text name)
{
    ModelName lower = {0};
    Parts parts = {0};

    /* This avoids tolower(), which follows the locale of a program that hosts the library. */
    extend(&lower, name);
    for (char *letter = lower.text; *letter != '\0'; letter++) {
        *letter = (char)(*letter >= 'A' && *letter <= 'Z' ? *letter - 'A' + 'a' : *letter);
    }

    for (const char *rest = lower.text; *rest != '\0' && add_part(&parts, &rest);) {
    }
    return parts;
}

/* A folder's name is taken for a model's only if it gives a size. A commit's hash may end in "7b".
 */
static bool is_telling(Text folder)
{
    Parts parts = parts_of(folder);
    bool is_hash = folder.size >= 32 && strspn(folder.data, DIGITS "abcdef-") >= folder.size;

    return !is_empty(&parts.size) && !is_hash;
}

static bool says_nothing(Text folder)
{
    Parts parts = parts_of(folder);

    return is_empty(&parts.words) && is_empty(&parts.tuning);
}

/* Turns "OWNER--NAME" into "OWNER/NAME", and drops the cache's prefix "models--". */
static ModelName name_of_folder(Text folder)
{
    ModelName name = {0};

    if (starts_with(folder.data, "models--")) {
        folder = text_after(folder, strlen("models--"));
    }
    const char *dashes = memmem(folder.data, folder.size, "--", 2);
    if (dashes != NULL) {
        extend(&name, (Text){folder.data, (size_t)(dashes - folder.data)});
        extend(&name, text_of("/"));
        folder = text_after(folder, (size_t)(dashes - folder.data) + 2);
    }
    extend(&name, folder);
    return name;
}

/* "models/base" has the form of a hub name too, but is a path. */
static bool is_hub_name(const char *name)
{
    Text owner = {name, strcspn(name, "/")};

    if (name[owner.size] != '/' || name[0] == '.' || strpbrk(name, "\\:~") != NULL) {
        return false;
    }

    const char *model = name + owner.size + 1;
    return strchr(model, '/') == NULL && !says_nothing(text_of(model)) &&
           (!says_nothing(owner) || starts_with(name, "unsloth/"));
}

ModelName model_name_of(const char *name_or_path)
{
    ModelName name = {0};
    bool follows_snapshots = false;

    if (strlen(name_or_path) >= PATH_MAX) {
        return name;
    }
    if (is_hub_name(name_or_path)) {
        extend(&name, text_of(name_or_path));
        return name;
    }

    /*
     * The last folder with a model's name decides, so "v2", "checkpoint-500" and hashes are
     * skipped.
     */
    for (const char *rest = name_or_path; *rest != '\0'; rest += strspn(rest, SEPARATORS)) {
        Text folder = {rest, strcspn(rest, SEPARATORS)};

        if (starts_with(rest, "models--") || is_telling(folder)) {
            name = name_of_folder(folder);
        } else if (!follows_snapshots && !says_nothing(folder)) {
            name = (ModelName){0};
        }
        follows_snapshots = text_equals(folder, text_of("snapshots"));
        rest += folder.size;
    }
    return name;
}

typedef struct {
    Parts parts;
    Parts with_owner; /* A folder is often called "OWNER_NAME". */
    bool is_folder;   /* People name folders more freely than repositories. */
} Reading;

static Reading read_name(const ModelName *name)
{
    const char *slash = strchr(name->text, '/');

    return (Reading){parts_of(text_of(slash != NULL ? slash + 1 : name->text)),
                     parts_of(text_of(name->text)), slash == NULL};
}

/* "qwen2_5-1_5b" has the digits of "Qwen2.5-1.5B", though they fall into other parts. */
static ModelName digits_of(const Parts *parts)
{
    ModelName digits = parts->numbers;

    extend(&digits, text_of(parts->size.text));
    return digits;
}

/* Whether `brief` has the numbers of `full`, apart from those that short names often leave out. */
static bool abbreviates(const Reading *brief, const Reading *full)
{
    const Parts *own = &brief->parts;
    const Parts *other = &full->parts;
    ModelName own_digits = digits_of(own);
    ModelName other_digits = digits_of(other);

    bool has_release =
        equal(&own->release, &other->release) ||
        (is_empty(&own->release) && (brief->is_folder || name_in(other->release.text, "01 1 10")));
    bool has_numbers =
        equal(&own->numbers, &other->numbers) || (is_empty(&own->numbers) && brief->is_folder);
    bool has_size = equal(&own->size, &other->size) || is_empty(&own->size);

    return has_release && ((has_numbers && has_size) || equal(&own_digits, &other_digits));
}

static bool names_agree(const ModelName *first_name, const ModelName *second_name)
{
    Reading first = read_name(first_name);
    Reading second = read_name(second_name);

    bool has_same_words = equal(&first.parts.words, &second.parts.words) ||
                          equal(&first.with_owner.words, &second.with_owner.words);
    bool has_same_tuning = first.is_folder || second.is_folder
                               ? is_empty(&first.parts.tuning) == is_empty(&second.parts.tuning)
                               : equal(&first.parts.tuning, &second.parts.tuning);

    return has_same_words && has_same_tuning &&
           (abbreviates(&first, &second) || abbreviates(&second, &first));
}

NameVerdict model_name_compare(const ModelName *name, const ModelConfig *model)
{
    NameVerdict verdict = NAMES_DO_NOT_TELL;

    for (size_t index = 0; index < COUNT_OF(model->names) && !is_empty(name); index++) {
        const ModelName *own = &model->names[index];
        if (is_empty(own)) {
            continue;
        }
        if (names_agree(name, own)) {
            return NAMES_AGREE;
        }

        /* A hub name decides alone, since a tuned model's config often keeps its parent's name. */
        verdict = NAMES_DIFFER;
        if (strchr(own->text, '/') != NULL) {
            break;
        }
    }
    return verdict;
}

const char *model_name_shown(const ModelConfig *model)
{
    for (size_t index = 0; index < COUNT_OF(model->names); index++) {
        if (!is_empty(&model->names[index])) {
            return model->names[index].text;
        }
    }
    return "";
}
