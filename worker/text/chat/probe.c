#include "worker/text/chat/probe.h"

#include <ctype.h>
#include <pthread.h>
#include <stdio.h>

#include "common/json/json_hash.h"

#define TOOL "probed_tool"

enum {
    MAX_SETTINGS = 32,
    MAX_SETTING_SIZE = 256,
    KEPT_ANSWERS = 1024,
    QUESTION_OF_TOOLS = QUIRK_COUNT, /* The other questions are the quirks. */
};

/*
 * A script spells a made-up chat, a letter for each message. The template has the quirk if it
 * raises an error for that chat, or leaves out a message whose letter is a capital:
 *
 *   s  system      a  answer              c  call                r  result
 *   v  developer   e  empty answer        p  two calls           n  result without a name
 *   u  user        t  call with text      k  call with reasoning b  call with both
 *
 * Other letters are no messages:
 *
 *   d  a document                         x  the tool has no description
 *   l  from here on, ids are long         y  the tool has an enum whose default is a number
 *   o  the messages must keep their order
 */
static const char *const scripts[QUIRK_COUNT] = {
    [DROPS_DOCUMENTS] = "Du",
    [DROPS_SYSTEM] = "Su",
    [DROPS_SECOND_SYSTEM] = "SSu",
    [DROPS_LATER_SYSTEM] = "SuaSu",
    [DROPS_SYSTEM_AFTER_RESULTS] = "Sucr",
    [DROPS_DEVELOPER] = "VVuaVu",
    [REFUSES_TWO_QUESTIONS] = "uu",
    [REFUSES_TWO_ANSWERS] = "uaau",
    [REFUSES_EMPTY_ANSWER] = "ueu",
    [REFUSES_QUESTION_AFTER_RESULTS] = "ucru",
    [DROPS_CALLS] = "uCr",
    [DROPS_PARALLEL_CALLS] = "uPrr",
    [DROPS_RESULTS] = "ucR",
    [DROPS_RESULTS_WITHOUT_CALLS] = "uaR",
    [REFUSES_LONG_IDS] = "lucr",
    [REFUSES_NAMELESS_RESULTS] = "ucn",
    [DROPS_REASONING] = "uKr",
    [REFUSES_TEXT_WITH_REASONING] = "ubr",
    [DROPS_TEXT_BEFORE_RESULTS] = "ouTR",
    [REFUSES_UNDESCRIBED_TOOLS] = "xu",
    [REFUSES_DEFAULTS_OF_CHOICES] = "yu",
};

/* A made-up chat while it is being built. Every text in it is a word of its own. */
typedef struct {
    Chat chat;
    json_t *expected; /* The words that the rendering must contain. */
    size_t word_count;
    size_t call_count;
    size_t result_count;
    bool has_long_ids;
} Sample;

static json_t *make_word(Sample *sample, bool must_show)
{
    json_t *word = json_sprintf("probed%zuword", sample->word_count++);

    if (must_show) {
        json_list_append(&sample->expected, json_incref(word));
    }
    return word;
}

static json_t *make_id(const Sample *sample, size_t number)
{
    return json_sprintf("%sprobe%04zu", sample->has_long_ids ? "call_" : "", number);
}

static json_t *make_calls(Sample *sample, size_t count, bool must_show)
{
    json_t *calls = json_array();

    for (; count > 0; count--) {
        json_list_append(&calls, json_pack("{so ss s{ss s{so}}}", "id",
                                           make_id(sample, sample->call_count++), "type",
                                           "function", "function", "name", TOOL, "arguments",
                                           "query", make_word(sample, must_show)));
    }
    return json_pack("{ss ss so}", "role", "assistant", "content", "", "tool_calls", calls);
}

static json_t *make_call_with(Sample *sample, bool has_text, bool has_reasoning, bool must_show)
{
    json_t *message = make_calls(sample, 1, false);

    if (has_reasoning) {
        json_t *word = make_word(sample, must_show);

        json_object_put(&message, text_of("reasoning_content"), json_incref(word));
        json_object_put(&message, text_of("thinking"), word);
    }
    if (has_text) {
        json_object_put(&message, text_of("content"), make_word(sample, must_show));
    }
    return message;
}

static json_t *make_result(Sample *sample, bool has_name, bool must_show)
{
    json_t *result =
        json_pack("{ss so so}", "role", "tool", "tool_call_id",
                  make_id(sample, sample->result_count++), "content", make_word(sample, must_show));

    if (has_name) {
        json_object_put(&result, text_of("name"), json_string(TOOL));
    }
    return result;
}

static json_t *make_message(Sample *sample, int letter, bool must_show)
{
    switch (letter) {
    case 'c':
    case 'p':
        return make_calls(sample, letter == 'p' ? 2 : 1, must_show);
    case 't':
    case 'k':
    case 'b':
        return make_call_with(sample, letter != 'k', letter != 't', must_show);
    case 'r':
    case 'n':
        return make_result(sample, letter == 'r', must_show);
    case 'e':
        return json_pack("{ss ss}", "role", "assistant", "content", "");
    default:
        return json_pack("{ss so}", "role",
                         letter == 's'   ? "system"
                         : letter == 'v' ? "developer"
                         : letter == 'u' ? "user"
                                         : "assistant",
                         "content", make_word(sample, must_show));
    }
}

static json_t *make_tools(const char *script)
{
    json_t *query = strchr(script, 'y') != NULL
                        ? json_pack("{ss ss s[ii] si}", "type", "integer", "description",
                                    "A query.", "enum", 1, 2, "default", 1)
                        : json_pack("{ss ss}", "type", "string", "description", "A query.");
    json_t *function =
        json_pack("{ss ss s{ss s{so} s[s]}}", "name", TOOL, "description", "A tool.", "parameters",
                  "type", "object", "properties", "query", query, "required", "query");

    if (strchr(script, 'x') != NULL) {
        json_object_del(function, "description");
    }
    return json_pack("[{ss so}]", "type", "function", "function", function);
}

/*
 * Copies the chat's small variables, which may steer the template. Large ones are only slow data.
 */
static json_t *make_settings(json_t *variables)
{
    json_t *settings = json_object();

    for (void *field = json_object_iter(variables);
         field != NULL && json_object_size(settings) < MAX_SETTINGS;
         field = json_object_iter_next(variables, field)) {
        Text name = {json_object_iter_key(field), json_object_iter_key_len(field)};
        json_t *value = json_object_iter_value(field);

        if (!json_is_array(value) && !json_is_object(value) &&
            name.size + json_string_length(value) <= MAX_SETTING_SIZE) {
            json_object_put(&settings, name, json_incref(value));
        }
    }
    return settings;
}

static Status make_sample(const Probe *probe, const char *script, ToolPlace place, Sample *sample)
{
    Chat *chat = &sample->chat;
    bool is_whole = true;

    *sample = (Sample){{json_array(), make_settings(probe->variables), .tools = make_tools(script)},
                       json_array()};
    for (; *script != '\0'; script++) {
        int letter = tolower(*script);

        if (letter == 'l') {
            sample->has_long_ids = true;
        } else if (letter == 'd') {
            chat->documents = json_pack("[{si ss so}]", "doc_id", 1, "title", "A title", "text",
                                        make_word(sample, true));
            is_whole = chat->documents != NULL;
        } else if (strchr("oxy", letter) == NULL) {
            json_list_append(&chat->messages, make_message(sample, letter, letter != *script));
        }
    }

    is_whole = is_whole && chat->messages != NULL && chat->variables != NULL &&
               chat->tools != NULL && sample->expected != NULL;
    return is_whole ? tool_place_apply(place, chat) : out_of_memory("a chat");
}

static const char *find(const Buffer *text, const char *word)
{
    return memmem(text_of_buffer(text).data, text->size, word, strlen(word));
}

/* What one rendering showed. */
typedef struct {
    bool is_complete; /* The template raised no error, and every expected word is there. */
    bool shows_tools;
    const CallFormat *format;
} Trial;

static Trial examine(const Buffer *text, const json_t *expected, bool is_ordered)
{
    const char *last = text_of_buffer(text).data;
    Trial trial = {true, find(text, TOOL) != NULL,
                   call_format_of_rendering(text_of_buffer(text), TOOL)};

    for (size_t index = 0; index < json_array_size(expected); index++) {
        const char *found = find(text, json_string_value(json_array_get(expected, index)));

        trial.is_complete &= found != NULL && (!is_ordered || found >= last);
        last = found != NULL ? found : last;
    }
    return trial;
}

static Trial run_trial(Probe *probe, const char *script, ToolPlace place)
{
    Sample sample;
    Buffer text = {0};
    Trial trial = {0};
    Status status = make_sample(probe, script, place, &sample);

    if (!failed(status)) {
        status = chat_render(text_format_chat(probe->format), &sample.chat, &text);
    }
    if (!failed(status)) {
        trial = examine(&text, sample.expected, strchr(script, 'o') != NULL);
    } else if (status.code == STATUS_UNIMPLEMENTED) {
        /*
         * The template needs unsupported Jinja. Report no quirk, so that the real chat gets the
         * error.
         */
        trial = (Trial){true, true, &call_formats[0]};
    } else if (status.code == STATUS_RESOURCE_EXHAUSTED || status.code == STATUS_CANCELLED) {
        probe->status = status;
    }

    chat_free(&sample.chat);
    json_decref(sample.expected);
    buffer_free(&text);
    return trial;
}

typedef struct {
    bool has_quirk;
    ToolSupport tools;
} Answer;

/*
 * Finds the template's call format. The best evidence is how it renders an earlier call. Some
 * templates render no calls, but describe the format in their prompt (`prompted`) or contain its
 * markers. A template that says nothing of tools gets the first format.
 */
static const CallFormat *find_format(Probe *probe, ToolPlace place, const CallFormat *prompted)
{
    Trial history = run_trial(probe, scripts[DROPS_CALLS], place);
    const CallFormat *format = history.format != NULL ? history.format : prompted;

    if (format == NULL && !history.is_complete) {
        Text source = chat_format_source(text_format_chat(probe->format), place != PLACE_NONE);

        format = call_format_of_family(source, text_format_vocabulary(probe->format));
        format = format == NULL && place == PLACE_NONE ? &call_formats[0] : format;
    }
    return format;
}

static ToolSupport find_tool_support(Probe *probe)
{
    for (ToolPlace place = 0; place < PLACE_NONE; place++) {
        Trial trial = run_trial(probe, "u", place);

        if (trial.shows_tools) {
            return (ToolSupport){place, find_format(probe, place, trial.format)};
        }
    }
    return (ToolSupport){PLACE_NONE, find_format(probe, PLACE_NONE, NULL)};
}

static Answer find_answer(Probe *probe, size_t question)
{
    return question == QUESTION_OF_TOOLS
               ? (Answer){.tools = find_tool_support(probe)}
               : (Answer){!run_trial(probe, scripts[question], probe->place).is_complete};
}

static Status make_key(const Probe *probe, size_t question, Digest *key)
{
    json_t *settings = make_settings(probe->variables);
    Hash hash = hash_start();

    hash_bytes(&hash, text_format_behaviour(probe->format), sizeof(Digest));
    hash_size(&hash, question);
    hash_size(&hash, question != QUESTION_OF_TOOLS ? probe->place : 0);

    Status status = json_hash(settings, 0, &hash);
    json_decref(settings);
    TRY(hash_finish(&hash, key));
    return status;
}

/* The cache is direct-mapped: a key picks one slot, and replaces the answer that was there. */
typedef struct {
    Digest key;
    Answer answer;
} Slot;

static Slot slots[KEPT_ANSWERS];
static pthread_mutex_t slots_mutex = PTHREAD_MUTEX_INITIALIZER;

static Slot *slot_of(const Digest *key)
{
    return &slots[(size_t)(key->bytes[0] << 8 | key->bytes[1]) % KEPT_ANSWERS];
}

static bool recall(const Digest *key, Answer *answer)
{
    pthread_mutex_lock(&slots_mutex);
    Slot slot = *slot_of(key);
    pthread_mutex_unlock(&slots_mutex);

    *answer = slot.answer;
    return digests_equal(&slot.key, key);
}

static void keep(const Digest *key, Answer answer)
{
    pthread_mutex_lock(&slots_mutex);
    *slot_of(key) = (Slot){*key, answer};
    pthread_mutex_unlock(&slots_mutex);
}

static Answer ask(Probe *probe, size_t question)
{
    const Answer usual = {false, {PLACE_TOOLS, &call_formats[0]}};
    Answer answer;
    Digest key;

    if (failed(probe->status) || failed(probe->status = make_key(probe, question, &key))) {
        return usual;
    }
    if (recall(&key, &answer)) {
        return answer;
    }
    if (!run_trial(probe, "U", PLACE_NONE).is_complete &&
        !run_trial(probe, "U", PLACE_TOOLS).is_complete) {
        return usual;
    }

    answer = find_answer(probe, question);
    if (failed(probe->status)) {
        return usual;
    }
    keep(&key, answer);
    return answer;
}

bool probe_finds(Probe *probe, Quirk quirk)
{
    if (!probe->is_known[quirk]) {
        probe->is_known[quirk] = true;
        probe->has_quirk[quirk] = ask(probe, quirk).has_quirk;
    }
    return probe->has_quirk[quirk];
}

ToolSupport probe_tools(Probe *probe)
{
    return ask(probe, QUESTION_OF_TOOLS).tools;
}
