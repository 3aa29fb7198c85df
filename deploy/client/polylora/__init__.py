"""A client for polylora workers. `pb` has worker.proto's messages, and `services` its stubs."""

from polylora.client import Client, StepStream, Tls, activation_of
from polylora.experts import routed_experts_of
from polylora.steps import Step, logits_of, top_tokens_of
from polylora.v1 import worker_pb2 as pb
from polylora.v1 import worker_pb2_grpc as services

__all__ = [
    "Client",
    "Step",
    "StepStream",
    "Tls",
    "activation_of",
    "logits_of",
    "pb",
    "routed_experts_of",
    "services",
    "top_tokens_of",
]
