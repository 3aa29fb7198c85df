/*
 * Renders templates for the Python tests, with variables that the API reserves, such as `tools`.
 *
 * Each line of the input is {"template": "...", "variables": [{...}, ...]}. Each line of the output
 * has a list with a [status code, text or message] for each set of variables.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "worker/text/jinja/jinja.h"

/* Three quarters of the smallest stack of a server's thread: the limits must leave room. */
#define STACK_SIZE USABLE_STACK(768 * KIBIBYTE)

time_t __wrap_time(time_t *unused);

/* The clock stands still, at the time that tests/support/rendering.py gives Python. */
time_t __wrap_time(time_t *unused)
{
    (void)unused;
    return 1751632496;
}

static json_t *render_one(Text template, const json_t *variables)
{
    Writing output = {0};
    Status status = jinja_render(template, variables, NULL, &output);
    Text text = failed(status) ? text_of(status.message) : text_of_buffer(&output.text);
    json_t *result = json_pack("[i s%]", status.code, text.data, text.size);

    writing_free(&output);
    return result;
}

static bool answer(Text line)
{
    json_t *request = NULL;
    json_t *results = json_array();
    bool is_whole = !failed(json_parse_object(line, JSON_ALLOW_NUL, &request));
    const json_t *cases = json_object_get(request, "variables");

    for (size_t index = 0; index < json_array_size(cases) && is_whole; index++) {
        json_t *result = render_one(json_text(json_object_get(request, "template")),
                                    json_array_get(cases, index));

        is_whole = json_array_append_new(results, result) == 0;
    }

    is_whole =
        is_whole && json_dumpf(results, stdout, 0) == 0 && puts("") >= 0 && fflush(stdout) == 0;
    json_decref(results);
    json_decref(request);
    return is_whole;
}

static void *answer_all(void *context)
{
    bool *is_whole = context;
    char *line = NULL;
    size_t capacity = 0;

    for (ssize_t size = 0; *is_whole && (size = getline(&line, &capacity, stdin)) > 0;) {
        *is_whole = answer((Text){line, (size_t)size});
    }
    free(line);
    return NULL;
}

int main(void)
{
    pthread_attr_t attributes;
    pthread_t thread;
    bool is_whole = true;

    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    if (pthread_create(&thread, &attributes, answer_all, &is_whole) != 0) {
        return EXIT_FAILURE;
    }
    pthread_join(thread, NULL);
    pthread_attr_destroy(&attributes);
    return is_whole ? EXIT_SUCCESS : EXIT_FAILURE;
}
