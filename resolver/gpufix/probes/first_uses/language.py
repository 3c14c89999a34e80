"""First uses of the packages for text and speech."""

from __future__ import annotations

import contextlib
import inspect
import pathlib
import wave
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from .registry import first_use


def _language_model() -> Any:
    transformers = import_module("transformers")
    config = transformers.GPT2Config(vocab_size=8, n_embd=4, n_layer=1, n_head=1)
    config.bos_token_id = config.eos_token_id = config.pad_token_id = 0
    return transformers.GPT2LMHeadModel(config)


def _tokenizer() -> Any:
    tokenizers = import_module("tokenizers")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"<end>": 0, "a": 1}, unk_token="a"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    wrapper = import_module("transformers").PreTrainedTokenizerFast
    return wrapper(tokenizer_object=words, eos_token="<end>", pad_token="<end>")


def _one_step(arguments: Any, **more: object) -> Any:
    on_cpu = "use_cpu" if hasattr(arguments, "use_cpu") else "no_cuda"
    return arguments("out", max_steps=1, report_to=[], **{on_cpu: True}, **more)


def _without_the_hub() -> contextlib.suppress:
    """A download then ends at once, with the error of a file that is not in the cache."""
    constants: Any = import_module("huggingface_hub.constants")
    constants.HF_HUB_OFFLINE = True
    return contextlib.suppress(OSError)


@first_use("transformers", "4.6 to 5.27", "generating a token", beside="torch")
def _generate(transformers: Any) -> None:
    _language_model().eval().generate(import_module("torch").tensor([[1, 2]]), max_length=3)


@first_use("transformers", "4.6 to 5.27", "a step of its Trainer", beside="torch accelerate")
def _train(transformers: Any) -> None:
    arguments = _one_step(transformers.TrainingArguments)
    samples = [{"input_ids": [1, 2], "labels": [1, 2]}]
    transformers.Trainer(_language_model(), arguments, train_dataset=samples).train()


@first_use("transformers", "4.30 to 5.27", "loading a .bin model", beside="torch", needed=False)
def _load_checkpoint(transformers: Any) -> None:
    model = _language_model()
    model.config.save_pretrained("checkpoint")
    import_module("torch").save(model.state_dict(), "checkpoint/pytorch_model.bin")
    transformers.GPT2LMHeadModel.from_pretrained("./checkpoint")


@first_use("peft", "0.3 to 0.22", "adding LoRA to a model", beside="torch transformers")
def _adapt(peft: Any) -> None:
    config = peft.LoraConfig(task_type="CAUSAL_LM", r=1, lora_alpha=1, lora_dropout=0.0)
    peft.get_peft_model(_language_model(), config)(import_module("torch").tensor([[1, 2]]))


@first_use("sentence_transformers", "2.2 to 6.3", "encoding a sentence", beside="torch")
def _encode(sentence_transformers: Any) -> None:
    transformers = import_module("transformers")
    pathlib.Path("bert").mkdir()
    pathlib.Path("bert/vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\n")
    config = transformers.BertConfig(vocab_size=5, hidden_size=12, num_hidden_layers=1)
    transformers.BertModel(config).save_pretrained("bert")
    sentence_transformers.SentenceTransformer("./bert", device="cpu").encode(["word"])


@first_use("vllm", "0.8.5 to 0.36", "loading a tokenizer", beside="transformers")
def _load_tokenizer(vllm: Any) -> None:
    _tokenizer().save_pretrained("words")
    home = "tokenizers" if find_spec("vllm.tokenizers") else "transformers_utils.tokenizer"
    import_module(f"vllm.{home}").get_tokenizer("./words")


@first_use("vllm", "0.8.5 to 0.36", "importing its engine")
def _import_engine(vllm: Any) -> None:
    """It is a use apart, since in later releases it needs a GPU."""
    import_module("vllm.entrypoints.llm")


@first_use("datasets", "1.7 to 5.2", "loading a JSON file")
def _load_rows(datasets: Any) -> None:
    pathlib.Path("rows.json").write_text('{"numbers": [1, 2]}\n')
    rows = datasets.load_dataset("json", data_files="rows.json", cache_dir="rows", split="train")
    rows.with_format("numpy")[0]


@first_use("evaluate", "0.4 to 0.4", "asking the hub for a metric")
def _ask_for_metric(evaluate: Any) -> None:
    with contextlib.suppress(OSError):
        evaluate.load("no/metric", download_config=evaluate.utils.file_utils.DownloadConfig("hub"))


@first_use("trl", "0.9 to 1.17", "a step of its SFTTrainer", beside="torch")
def _fine_tune(trl: Any) -> None:
    rows = import_module("datasets").Dataset.from_dict({"text": ["a a a"]})
    arguments = _one_step(trl.SFTConfig, dataset_text_field="text", bf16=False)
    takes = inspect.signature(trl.SFTTrainer.__init__).parameters
    tokenizer = {"processing_class" if "processing_class" in takes else "tokenizer": _tokenizer()}
    _language_model().save_pretrained("model")
    trl.SFTTrainer("./model", args=arguments, train_dataset=rows, **tokenizer).train()


@first_use("torchaudio", "2.2 to 2.11", "reading a WAV file", without="torchvision", needed=False)
def _read_sound(torchaudio: Any) -> None:
    """Beside torchvision, it has most often come with torch's usual command, and is never used."""
    with wave.open("silence.wav", "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(16))
    torchaudio.load("silence.wav")


@first_use("pyannote.audio", "3.1 to 4.2", "asking the hub for a pipeline", beside="torch")
def _ask_for_pipeline(audio: Any) -> None:
    with _without_the_hub():
        audio.Pipeline.from_pretrained("no/model", cache_dir="hub")


@first_use("speechbrain", "0.5.16 to 1.1", "asking the hub for a model", beside="torch")
def _ask_for_model(speechbrain: Any) -> None:
    home = "utils" if find_spec("speechbrain.utils.fetching") else "pretrained"
    with _without_the_hub():
        import_module(f"speechbrain.{home}.fetching").fetch("hyperparams.yaml", "no/model", "hub")
