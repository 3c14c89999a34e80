"""What nearly every program does first with a package, on a tiny input and on the CPU.

Many packages import beside a release that they cannot work with. Each function here is given the
package's module, and keeps to calls that the package has had for years.
"""

from __future__ import annotations

import asyncio
import os
import pathlib
import re
import socket
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple, NoReturn


class FirstUse(NamedTuple):
    """One use of a package."""

    module: str
    #: What it does, as the subject of a sentence.
    doing: str
    #: The other distributions that it takes.
    beside: list[str]
    call: Callable[[Any], None]


#: (module, doing) -> the use.
USES: dict[tuple[str, str], FirstUse] = {}

#: With a launcher's variables set, a trainer would wait for the other ranks.
_OF_A_LAUNCHER = re.compile(r"(LOCAL_)?(RANK|WORLD_SIZE)$|(SLURM|PMI|OMPI|MV2|ACCELERATE)_")
_ON_THE_CPU = {"JAX_PLATFORMS": "cpu", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}


def first_use(modules: str, doing: str, beside: str = "") -> Callable[[Callable[[Any], None]], Any]:
    """Register a function for each of some modules."""

    def register(call: Callable[[Any], None]) -> Any:
        for module in modules.split():
            USES[module, doing] = FirstUse(module, doing, beside.split(), call)
        return call

    return register


def run(module: str, doing: str) -> None:
    """Make one use, as a job of one process."""
    for name in list(filter(_OF_A_LAUNCHER.match, os.environ)):
        del os.environ[name]
    os.environ.update(_ON_THE_CPU)
    if "jax" in sys.modules:  # It has read its variables already.
        sys.modules["jax"].config.update("jax_platforms", "cpu")
    socket.getaddrinfo = _no_host  # Some packages report each use to their makers.
    USES[module, doing].call(import_module(module))


def _no_host(*arguments: object, **keywords: object) -> NoReturn:
    raise socket.gaierror("gpufix keeps this process off the network")


def _language_model() -> Any:
    transformers = import_module("transformers")
    config = transformers.GPT2Config(vocab_size=8, n_embd=4, n_layer=1, n_head=1)
    config.bos_token_id = config.eos_token_id = config.pad_token_id = 0
    return transformers.GPT2LMHeadModel(config)


@first_use("transformers", "generating a token", beside="torch")
def _generate(transformers: Any) -> None:
    _language_model().eval().generate(import_module("torch").tensor([[1, 2]]), max_length=3)


@first_use("transformers", "a step of its Trainer", beside="torch accelerate")
def _train(transformers: Any) -> None:
    on_cpu = "use_cpu" if hasattr(transformers.TrainingArguments, "use_cpu") else "no_cuda"
    arguments = transformers.TrainingArguments("out", max_steps=1, report_to=[], **{on_cpu: True})
    samples = [{"input_ids": [1, 2], "labels": [1, 2]}]
    transformers.Trainer(_language_model(), arguments, train_dataset=samples).train()


@first_use("peft", "adding LoRA to a model", beside="torch transformers")
def _adapt(peft: Any) -> None:
    config = peft.LoraConfig(task_type="CAUSAL_LM", r=1, lora_alpha=1, lora_dropout=0.0)
    peft.get_peft_model(_language_model(), config)(import_module("torch").tensor([[1, 2]]))


@first_use("diffusers", "running a small autoencoder", beside="torch")
def _autoencode(diffusers: Any) -> None:
    diffusers.AutoencoderKL()(import_module("torch").ones(1, 3, 4, 4))


@first_use("datasets", "loading a JSON file")
def _load_rows(datasets: Any) -> None:
    pathlib.Path("rows.json").write_text('{"numbers": [1, 2]}\n')
    rows = datasets.load_dataset("json", data_files="rows.json", cache_dir="rows", split="train")
    rows.with_format("numpy")[0]


@first_use("pytorch_lightning lightning", "a step of its Trainer", beside="torch")
def _fit(lightning: Any) -> None:
    torch = import_module("torch")

    class Line(lightning.LightningModule):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)

        def training_step(self, batch: Any, index: int) -> Any:
            return self.layer(batch).sum()

        def configure_optimizers(self) -> Any:
            return torch.optim.SGD(self.parameters(), 0.1)

    trainer = lightning.Trainer(accelerator="cpu", max_epochs=1, logger=False)
    trainer.fit(Line(), torch.utils.data.DataLoader(torch.ones(1, 1)))


@first_use("ultralytics", "loading a checkpoint", beside="torch")
def _load_detector(ultralytics: Any) -> None:
    checkpoint = {"model": ultralytics.YOLO("yolov8n.yaml").model, "train_args": {"task": "detect"}}
    import_module("torch").save(checkpoint, "own.pt")
    ultralytics.YOLO("own.pt")


@first_use("torch_geometric", "a graph convolution", beside="torch")
def _convolve_graph(torch_geometric: Any) -> None:
    torch, layers = import_module("torch"), import_module("torch_geometric.nn")
    layers.GCNConv(1, 1)(torch.ones(2, 1), torch.tensor([[0], [1]]))


@first_use("monai", "composing transforms")
def _compose(monai: Any) -> None:
    transforms = import_module("monai.transforms")
    transforms.Compose([transforms.RandFlip(1)])(import_module("numpy").ones((1, 2, 2)))


@first_use("albumentations", "resizing an image")
def _augment(albumentations: Any) -> None:
    image = import_module("numpy").ones((4, 4, 3), "uint8")
    steps = [albumentations.Resize(2, 2), albumentations.Normalize()]
    albumentations.Compose(steps)(image=image)


@first_use("tensorboard", "torch's logging of a number", beside="torch")
def _log_number(tensorboard: Any) -> None:
    with import_module("torch.utils.tensorboard").SummaryWriter("log") as writer:
        writer.add_scalar("loss", 1.0)


@first_use("flax", "making a layer")
def _make_layer(flax: Any) -> None:
    jax = import_module("jax")
    import_module("flax.linen").Dense(1).init(jax.random.PRNGKey(0), jax.numpy.ones(1))


@first_use("haiku", "making a layer", beside="jax")
def _transform(haiku: Any) -> None:
    jax = import_module("jax")
    haiku.transform(lambda row: haiku.Linear(1)(row)).init(jax.random.PRNGKey(0), jax.numpy.ones(1))


@first_use("optax", "a step of Adam")
def _optimise(optax: Any) -> None:
    weights, adam = import_module("jax").numpy.ones(1), optax.adam(0.1)
    adam.update(weights, adam.init(weights))


@first_use("tensorflow_probability", "making a distribution", beside="tensorflow")
def _distribute(tensorflow_probability: Any) -> None:
    tensorflow_probability.distributions.Normal(0.0, 1.0)


@first_use("gym gymnasium", "a step of CartPole")
def _balance(gym: Any) -> None:
    pole = gym.make("CartPole-v1")
    pole.reset()
    pole.step(0)


@first_use("xgboost", "fitting under scikit-learn", beside="scikit-learn")
def _boost(xgboost: Any) -> None:
    _cross_validate(xgboost.XGBClassifier(n_estimators=1, n_jobs=1))


@first_use("lightgbm", "fitting under scikit-learn", beside="scikit-learn")
def _boost_lightly(lightgbm: Any) -> None:
    _cross_validate(lightgbm.LGBMClassifier(n_estimators=1, n_jobs=1))


def _cross_validate(model: Any) -> None:
    numpy, selection = import_module("numpy"), import_module("sklearn.model_selection")
    rows, labels = numpy.eye(4), numpy.array([0, 1, 0, 1])
    selection.cross_val_score(model, rows, labels, cv=2, error_score="raise")


@first_use("openai", "making a client")
def _make_client(openai: Any) -> None:
    openai.OpenAI(api_key="none")


@first_use("gradio", "serving its page")
def _serve_page(gradio: Any) -> None:
    """The application is called as a server would call it, so no port is opened."""
    demo = gradio.Interface(lambda image: image, "image", "image")
    application = import_module("gradio.routes").App.create_app(demo)
    request = {"type": "http", "method": "GET", "path": "/", "query_string": b""}
    request.update(scheme="http", headers=[(b"host", b"localhost")], root_path="")

    async def receive() -> dict[str, object]:
        return {"type": "http.request"}

    async def send(message: object) -> None:
        pass

    asyncio.run(application(request, receive, send))
