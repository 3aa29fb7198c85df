"""The ways in which a folder can bring two tokens of its own, as trainers save them."""

import json
import shutil

from tokenizers import AddedToken, Tokenizer

from support.golden import FIXTURES

BASE_TOKENIZER = FIXTURES / "llama/model/tokenizer.json"
TURN, DONE = "<|turn|>", "<|done|>"
FIRST_SPARE = 326  # The model has five more rows than its tokenizer has tokens.
TEMPLATE = "{% for m in messages %}<|turn|>{{ m.content }}{{ eos_token }}{% endfor %}<|turn|>"


def write_json(path, fields):
    path.write_text(json.dumps(fields))


def described(content, **flags):
    plain = {"lstrip": False, "rstrip": False, "single_word": False, "normalized": False}
    return {"content": content, "special": True} | plain | flags


def save_tokenizer(folder, *tokens):
    tokenizer = Tokenizer.from_file(str(BASE_TOKENIZER))
    tokenizer.add_special_tokens([AddedToken(token, normalized=False) for token in tokens])
    tokenizer.save(str(folder / "tokenizer.json"))
    return tokenizer


def in_spare_rows(folder):
    save_tokenizer(folder, TURN, DONE)
    write_json(folder / "tokenizer_config.json", {"eos_token": DONE})


def in_place_of_reserved_tokens(folder):
    text = BASE_TOKENIZER.read_text().replace('"<unk>"', f'"{TURN}"')
    (folder / "tokenizer.json").write_text(text.replace('"</s>"', f'"{DONE}"'))
    write_json(
        folder / "tokenizer_config.json", {"eos_token": described(DONE) | {"__type": "AddedToken"}}
    )


def declared_in_the_config(folder):
    shutil.copy(BASE_TOKENIZER, folder)
    declared = {FIRST_SPARE + 1: described(DONE), FIRST_SPARE: described(TURN)}
    fields = {"added_tokens_decoder": declared, "eos_token": DONE}
    write_json(folder / "tokenizer_config.json", fields)
    write_json(folder / "special_tokens_map.json", {"eos_token": "<s>"})  # Stale, and not read.


def only_named_in_the_config(folder):
    shutil.copy(BASE_TOKENIZER, folder)
    fields = {"eos_token": DONE, "extra_special_tokens": [TURN]}
    write_json(folder / "tokenizer_config.json", fields)


def in_the_older_files(folder):
    shutil.copy(BASE_TOKENIZER, folder)
    fields = {"eos_token": "</s>", "additional_special_tokens": [TURN]}
    write_json(folder / "tokenizer_config.json", fields)
    write_json(folder / "added_tokens.json", {DONE: FIRST_SPARE + 1, TURN: FIRST_SPARE})
    write_json(folder / "special_tokens_map.json", fields | {"eos_token": DONE})


# Each with the ids of TURN and DONE. tests/reference confirms them with transformers.
LAYOUTS = {
    in_spare_rows: (FIRST_SPARE, FIRST_SPARE + 1),
    in_place_of_reserved_tokens: (0, 2),
    declared_in_the_config: (FIRST_SPARE, FIRST_SPARE + 1),
    only_named_in_the_config: (FIRST_SPARE + 1, FIRST_SPARE),
    in_the_older_files: (FIRST_SPARE, FIRST_SPARE + 1),
}


def lay_out(layout, folder):
    layout(folder)
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder
