"""The whole program on CUDA: emulated in both thread orders, and on a GPU if there is one."""

import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from local_worker import PROGRAM
from polylora import pb
from support.calls import Code, Finish, generate, is_serving, load, prompt, refused, unload
from support.cuda import CUDA_PROGRAMS, IN_ONE_ORDER, emulated, needs_emulation
from support.files import inline
from support.golden import FIXTURES, MODELS, check_batch, golden_rows, run_batch, start_fixture
from support.web import HTTP, metric

Health = health_pb2.HealthCheckResponse

# Models whose names start with one of these run in both thread orders. The others are like them.
IN_BOTH_ORDERS = "gemma4", "gpt-oss", "heads-", "llama-biases", "qwen3-moe", "untied"


def load_inline(worker, name, folder):
    return load(worker, name, files=inline(folder))


def on_each_program(model):
    programs = CUDA_PROGRAMS if model.startswith(IN_BOTH_ORDERS) else IN_ONE_ORDER
    return [
        pytest.param(model, *each.values, id=f"{model}-{each.id}", marks=each.marks)
        for each in programs
    ]


@pytest.mark.parametrize(
    ("model", "program"), [case for model in MODELS for case in on_each_program(model)]
)
def test_every_adapter_in_one_batch_against_peft(model, program):
    rows = list(golden_rows(model).values())

    with start_fixture(model, "--device=cuda", "--prefix-cache=off", program=program) as worker:
        is_f32 = "tokens in f32" in worker.log
        assert is_f32 == (model == "llama")
        assert worker.info().device == "cuda:0"
        assert re.fullmatch("" if is_f32 else r"cuda-sm\d+-v1-kv-b?f16", worker.info().numerics_id)

        print("largest error:", check_batch(worker, rows, 1e-4 if is_f32 else 3e-2, margin=2))
        assert run_batch(worker, rows).tobytes() == run_batch(worker, rows).tobytes()


@pytest.mark.parametrize("program", CUDA_PROGRAMS)
def test_generation_while_adapters_come_and_go(golden, program):
    rows = [golden["a"], golden["b"], golden[""]]
    prompts = [
        prompt(row.tokens, adapter=row.adapter, ignore_eos=True, max_tokens=len(row.greedy))
        for row in rows
    ]

    with start_fixture("llama", "--device=cuda", adapters="ab", program=program) as worker:
        with ThreadPoolExecutor() as pool:
            answers = pool.submit(generate, worker, *prompts)
            while not answers.done():
                load_inline(worker, "visitor", FIXTURES / "llama/adapters/half")
                unload(worker, "visitor")

        assert [answer.tokens for answer in answers.result()] == [row.greedy for row in rows]


@pytest.mark.parametrize("program", CUDA_PROGRAMS)
def test_adapters_that_are_evicted_come_back_the_same(golden, program):
    """There is room for either adapter but not for both, so every other request reloads one."""
    rows = [golden["a"], golden["b"], golden[""]]
    flags = "--device=cuda", "--prefix-cache=off", HTTP
    prompts = [
        prompt(row.tokens, adapter=row.adapter, ignore_eos=True, max_tokens=4) for row in rows
    ]

    with start_fixture("llama", *flags, adapters="ab", program=program) as worker:
        sizes = [adapter.size_bytes for adapter in worker.info().adapters]
    budget = f"--adapter-memory={(max(sizes) + min(sizes) / 2) / 2**20}"

    with start_fixture("llama", *flags, budget, adapters="ab", program=program) as worker:
        first = run_batch(worker, rows[:1])
        for _ in range(2):
            answers = generate(worker, *prompts)
            assert [answer.tokens for answer in answers] == [row.greedy[:4] for row in rows]

        check_batch(worker, rows[1:], 1e-4)
        assert [adapter.resident for adapter in worker.info().adapters] == [False, True]
        assert run_batch(worker, rows[:1]).tobytes() == first.tobytes()
        assert metric(worker, "polylora_adapter_evictions_total") >= 4
        assert metric(worker, "polylora_adapter_reloads_total") >= 4


@needs_emulation
def test_auto_takes_the_gpu_and_most_of_its_free_memory():
    program = emulated(MEMORY_MIB=300)

    with start_fixture("llama", adapters=[], kv_tokens=None, program=program) as worker:
        assert worker.info().device == "cuda:0"
        assert "cuda:0 is an emulation on the host" in worker.log
        assert 200 < int(worker.wait_for_log(r"KV pool .*\((\d+) MiB\)")[1]) < 225


@needs_emulation
def test_a_second_gpu_is_used_from_every_thread(golden):
    with start_fixture("llama", "--device=cuda:1", adapters=[], program=emulated()) as worker:
        load_inline(worker, "a", FIXTURES / "llama/adapters/a")
        assert worker.info().device == "cuda:1"
        check_batch(worker, [golden["a"], golden[""]], 1e-4)


@needs_emulation
@pytest.mark.parametrize(
    ("card", "numerics_id", "said"),
    [
        ({}, "cuda-sm90-v1-kv-bf16", "its kernels overlap, and a row's bits are the same"),
        ({"MACHINE": "sm80"}, "cuda-sm80-v1-kv-bf16", "its kernels run in single file"),
        ({"MACHINE": "broken-pdl"}, "cuda-sm90-v1-kv-bf16", "warning .* without programmatic"),
        ({"BLAS": "disagreeing"}, "", "warning .* no product of cuBLASLt agrees"),
    ],
    ids=["sound", "sm80", "broken-pdl", "disagreeing"],
)
def test_the_warm_up_says_what_it_chose(card, numerics_id, said):
    rows = list(golden_rows("heads-64").values())

    with start_fixture("heads-64", "--device=cuda", program=emulated(**card)) as worker:
        assert re.search(said, worker.log)
        assert "weights with our kernel up to" in worker.log
        assert worker.info().numerics_id == numerics_id
        check_batch(worker, rows, 3e-2, margin=2)


def start_up_error(program, *flags):
    command = [*program, "serve", "--model", FIXTURES / "llama/model", "--grpc=127.0.0.1:0", *flags]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 1
    return result.stderr


@needs_emulation
@pytest.mark.parametrize(
    ("machine", "level", "reason"),
    [
        ("no-driver", "info", "there is no NVIDIA driver"),
        ("no-gpu", "info", "no NVIDIA GPU is visible"),
        ("old-driver", "warning", "the NVIDIA driver is for CUDA 11"),
        ("old-gpu", "warning", "compute capability 7.5, and 8.0 is needed"),
    ],
)
def test_without_a_usable_gpu_auto_takes_the_cpu_and_cuda_fails(machine, level, reason):
    assert reason in start_up_error(emulated(MACHINE=machine), "--device=cuda")

    with start_fixture("llama", adapters=[], program=emulated(MACHINE=machine)) as worker:
        assert worker.info().device.startswith("cpu:")
        assert reason in worker.wait_for_log(f"{level} using the CPU.*")[0]


@needs_emulation
@pytest.mark.parametrize(
    ("memory", "flags", "words"),
    [
        (300, ["--device=cuda:2"], "no GPU 2 among the 2 visible"),
        (300, ["--device=cuda:-1"], "unknown device"),
        (300, ["--kv-tokens=9999999"], "lower --kv-tokens"),
        (2, [], "out of memory"),
    ],
)
def test_start_up_errors(memory, flags, words):
    assert words in start_up_error(emulated(MEMORY_MIB=memory), *flags)


def test_the_program_needs_no_cuda_library_to_start():
    libraries = subprocess.run(["ldd", PROGRAM], capture_output=True, text=True, check=True).stdout
    assert "libc.so" in libraries
    assert "libcublas" not in libraries
    assert "libcuda" not in libraries


@needs_emulation
def test_an_adapter_that_does_not_fit_is_refused_alone(golden):
    flags = ["--max-step-tokens=128", "--max-step-rows=4", "--adapter-memory=1000"]
    folder = FIXTURES / "llama/adapters/rank-256"
    program = emulated(MEMORY_MIB=44)

    with start_fixture("llama", *flags, adapters="a", program=program) as worker:
        config = (folder / "adapter_config.json").read_text()
        weights = (folder / "adapter_model.safetensors").read_bytes()

        def load_variant(alpha):
            changed = config.replace('"lora_alpha": 64', f'"lora_alpha": {alpha}').encode()
            files = pb.AdapterFiles(config_json=changed, safetensors=weights)
            load(worker, str(alpha), files=files)

        with refused(Code.RESOURCE_EXHAUSTED, "unload one or raise --adapter-memory"):
            for alpha in range(1, 500):
                load_variant(alpha)

        assert "MiB asked for adapters" in worker.log
        check_batch(worker, [golden[""]], 1e-4)
        for name in "123":
            unload(worker, name)
        load_variant(999)
        check_batch(worker, [golden["a"], golden[""]], 1e-4)


@needs_emulation
def test_a_sticky_error_ends_calls_and_turns_health_off(tmp_path):
    fault = tmp_path / "fault"
    endless = prompt([5, 6], adapter="a", ignore_eos=True)

    with start_fixture("llama", adapters="a", program=emulated(FAULT_FILE=fault)) as worker:
        health = health_pb2_grpc.HealthStub(worker.channel)
        changes = health.Watch(health_pb2.HealthCheckRequest(), timeout=120)
        stream = worker.stub.Generate(pb.GenerateRequest(prompts=[endless]), timeout=120)
        assert next(changes).status == Health.SERVING
        next(stream)

        fault.touch()
        last = list(stream)[-1]
        assert (last.finish, last.code) == (Finish.FINISH_ERROR, Code.UNAVAILABLE.value[0])
        assert "illegal memory access" in last.message

        assert next(changes).status == Health.NOT_SERVING
        assert health.Check(health_pb2.HealthCheckRequest()).status == Health.NOT_SERVING
        assert not is_serving(worker.channel, "liveness")
        assert worker.step([pb.Row(tokens=[5])]).rows[0].code == Code.UNAVAILABLE.value[0]
        with refused(Code.UNAVAILABLE, "cuda:0 has failed"):
            load_inline(worker, "b", FIXTURES / "llama/adapters/b")
