"""A chat's answer as its reasoning, its text, its calls and its finish reason."""

import json
import re

from openai.types.chat import ChatCompletion, ChatCompletionChunk

from support.web import events, fetch

CHAT = "/v1/chat/completions"
MESSAGES = [{"role": "user", "content": "Hi"}]


def joined(chunks):
    """The message that a stream's chunks add up to, and its finish reason."""
    message, calls = {}, []

    for chunk in chunks:
        [choice] = ChatCompletionChunk.model_validate(chunk, strict=True).choices
        for name in "content", "reasoning":
            message[name] = message.get(name, "") + (getattr(choice.delta, name, None) or "")
        for piece in choice.delta.tool_calls or []:
            assert (piece.id is not None) == (piece.index == len(calls))
            if piece.id is not None:
                calls.append([piece.function.name, ""])
            calls[piece.index][1] += piece.function.arguments
    return message["reasoning"], message["content"], calls, choice.finish_reason


def chat_answer(worker, **fields):
    """The reasoning, the text, the calls and the finish reason, which a stream must agree on."""
    body = {"messages": MESSAGES, "max_tokens": 400} | fields
    status, text = fetch(worker, CHAT, body)
    assert status == 200, text

    [choice] = ChatCompletion.model_validate(json.loads(text), strict=True).choices
    made = choice.message.tool_calls or []
    calls = [[call.function.name, call.function.arguments] for call in made]
    reasoning = getattr(choice.message, "reasoning", "")
    whole = reasoning, choice.message.content or "", calls, choice.finish_reason

    assert getattr(choice.message, "reasoning_content", "") == reasoning
    assert len({call.id for call in made if re.fullmatch("[A-Za-z0-9]{9}", call.id)}) == len(made)
    assert not made or choice.message.content != ""
    assert joined(events(worker, CHAT, body)) == whole
    return whole


def grpc_answers(worker, *prompts):
    """The reasoning, the text and the calls of each prompt's answer, and its last response."""
    answers = [["", "", [], None] for _ in prompts]

    for response in worker.client.generate(*prompts):
        answer = answers[response.index]
        answer[0] += response.reasoning
        answer[1] += response.text
        answer[3] = response
        for piece in response.tool_calls:
            answer[2] += [[piece.name, ""]] if piece.id else []
            answer[2][piece.index][1] += piece.arguments_json
    return [tuple(answer) for answer in answers]
