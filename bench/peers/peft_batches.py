"""transformers and PEFT, with `adapter_names` giving each row of a batch its adapter."""

from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM

from shapes import Lora


def names_of(loras: list[Lora | None]) -> list[str]:
    return [lora.name if lora else "__base__" for lora in loras]


class PeftBatches:
    def __init__(self, model: Path, adapters: dict[Lora, Path], threads: int) -> None:
        torch.set_num_threads(threads)
        base = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
        (first, first_folder), *rest = adapters.items()

        self.model: Any = PeftModel.from_pretrained(base, str(first_folder), first.name)
        for lora, folder in rest:
            self.model.load_adapter(str(folder), lora.name)
        self.model.eval()

    def generate(self, prompts: list[list[int]], loras: list[Lora | None], count: int) -> None:
        tokens = torch.tensor(prompts)

        with torch.inference_mode():
            answers = self.model.generate(
                input_ids=tokens,
                attention_mask=torch.ones_like(tokens),
                adapter_names=names_of(loras),
                min_new_tokens=count,
                max_new_tokens=count,
                do_sample=False,
            )
        if answers.shape[1] != tokens.shape[1] + count:
            raise RuntimeError("transformers stopped early")

    def likeliest(self, prompt: list[int], lora: Lora | None, count: int) -> dict[int, float]:
        with torch.inference_mode():
            logits = self.model(torch.tensor([prompt]), adapter_names=names_of([lora])).logits
        best = logits[0, -1].log_softmax(-1).topk(count)
        return dict(zip(best.indices.tolist(), best.values.tolist(), strict=True))
