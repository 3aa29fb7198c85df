"""Three agents with different adapters call tools from one batch. Run it with `./dev demo-agents`.

The demo's model is too small to decide on a call by itself, so each agent's first turn forces one.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from local_worker import DEMO_ADAPTERS, LocalWorker, download_model
from polylora import Client, pb

TEMPLATE = Path(__file__).with_name("tools.jinja")
WEATHER = {"Paris": "It is sunny in Paris.", "Oslo": "It is snowing in Oslo."}
CAPITALS = {"France": "The capital of France is Paris.", "Norway": "The capital of Norway is Oslo."}


@dataclass
class Agent:
    adapter: str
    question: str
    tool: pb.Tool
    run_tool: Callable[[str], str]
    history: list[pb.ChatMessage] = field(default_factory=list)


def lookup_tool(name: str, argument: str, values: list[str]) -> pb.Tool:
    schema = {"properties": {argument: {"enum": values}}, "required": [argument]}
    return pb.Tool(name=name, parameters_json=json.dumps(schema), strict=True)


def make_agents() -> list[Agent]:
    weather = lookup_tool("get_weather", "city", list(WEATHER))
    capital = lookup_tool("get_capital", "country", list(CAPITALS))

    return [
        Agent("pirate", "What is the weather in Oslo?", weather, WEATHER.__getitem__),
        Agent("json", "What is the capital of France?", capital, CAPITALS.__getitem__),
        Agent("", "What is the weather in Paris?", weather, WEATHER.__getitem__),
    ]


def take_turn(client: Client, agents: list[Agent], tool_choice: str) -> None:
    """One call for all agents, so their rows share every pass."""
    prompts = []
    for agent in agents:
        chat = pb.Chat(
            messages=agent.history,
            tools=[agent.tool],
            tool_choice=tool_choice,
            single_tool_call=True,
        )
        prompts.append(pb.Prompt(chat=chat, adapter=agent.adapter, max_tokens=48))

    answers = [pb.ChatMessage(role="assistant") for _ in agents]
    for piece in client.generate(*prompts):
        if piece.code != 0:
            raise RuntimeError(piece.message)

        answer = answers[piece.index]
        answer.content += piece.text
        for part in piece.tool_calls:
            if part.index == len(answer.tool_calls):
                answer.tool_calls.add(id=part.id, name=part.name)
            answer.tool_calls[part.index].arguments_json += part.arguments_json

    for agent, answer in zip(agents, answers, strict=True):
        agent.history.append(answer)
        for call in answer.tool_calls:
            [value] = json.loads(call.arguments_json).values()
            result = pb.ChatMessage(
                role="tool", tool_call_id=call.id, content=agent.run_tool(value)
            )
            agent.history.append(result)


def show(agent: Agent) -> None:
    print(f"\n{agent.adapter or 'no adapter'}")
    for message in agent.history:
        calls = [f"{call.name}({json.loads(call.arguments_json)})" for call in message.tool_calls]
        print(f"  {message.role:<10}", " ".join([*message.content.split(), *calls]))


def main() -> None:
    agents = make_agents()
    flags = [f"--adapter={a.adapter}={DEMO_ADAPTERS / a.adapter}" for a in agents if a.adapter]

    for agent in agents:
        agent.history.append(pb.ChatMessage(role="user", content=agent.question))
    with LocalWorker(download_model(), f"--chat-template={TEMPLATE}", *flags) as worker:
        take_turn(worker.client, agents, "TOOL_CHOICE_REQUIRED")
        take_turn(worker.client, agents, "TOOL_CHOICE_AUTO")
    for agent in agents:
        show(agent)


if __name__ == "__main__":
    main()
