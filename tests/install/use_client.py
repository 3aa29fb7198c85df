"""`use_client.py DRAINING READY TOKENS...` uses an installed client, and prints what it got."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

import polylora
from polylora import Client, pb, services

draining, ready, *numbers = sys.argv[1:]
tokens = [int(number) for number in numbers]
found = {"folder": str(Path(polylora.__file__).parent)}

with Client(ready) as client, client.step_stream() as stream:
    row = pb.Row(adapter_handle=client.info().adapters[0].handle, tokens=tokens)
    found["logits"] = client.step([row], logits=True).logits[0].tolist()
    found["stepped"] = stream.step([row]).rows[0].token

with Client(f"ipv4:{draining},{ready}") as client:
    prompt = pb.Prompt(tokens={"ids": tokens}, adapter="a", max_tokens=3, ignore_eos=True)
    found["generated"] = [token for piece in client.generate(prompt) for token in piece.tokens]

# A controller needs the generated code's other half.
server = grpc.server(ThreadPoolExecutor(1))
services.add_ControllerServicer_to_server(services.ControllerServicer(), server)

print(json.dumps(found))
