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
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Callable, NamedTuple, NoReturn

Call = Callable[[Any], None]


class FirstUse(NamedTuple):
    """One use of a package."""

    module: str
    #: What it does, as the subject of a sentence.
    doing: str
    #: The oldest and the newest release that it has worked with, among the packages of their day.
    oldest: str
    newest: str
    #: The other distributions that it takes, and those beside which it may well not be wanted.
    beside: list[str]
    without: list[str]
    #: Its requirements that must be installed at a release that it does not allow.
    unmet: list[str]
    call: Call


#: (module, doing) -> the use.
USES: dict[tuple[str, str], FirstUse] = {}

#: With a launcher's variables set, a trainer would wait for the other ranks.
_OF_A_LAUNCHER = re.compile(r"(LOCAL_)?(RANK|WORLD_SIZE)$|(SLURM|PMI|OMPI|MV2|ACCELERATE)_")
_ON_THE_CPU = {"JAX_PLATFORMS": "cpu", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}


def first_use(
    module: str, releases: str, doing: str, beside: str = "", without: str = "", unmet: str = ""
) -> Callable[[Call], Call]:
    """Register a function. `releases` is such as '1.9 to 2.6'."""

    def register(call: Call) -> Call:
        oldest, newest = releases.split(" to ")
        conditions = beside.split(), without.split(), unmet.split()
        USES[module, doing] = FirstUse(module, doing, oldest, newest, *conditions, call)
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


@first_use("torch", "2.4 to 2.14", "loading its compiler", unmet="triton")
def _load_compiler(torch: Any) -> None:
    """Many programs never compile, so only a triton that torch does not allow is worth the time."""
    import_module("torch._inductor.runtime.triton_heuristics")
    import_module("torch._inductor.codecache").CacheBase.get_system()


@first_use("transformers", "4.6 to 5.27", "generating a token", beside="torch")
def _generate(transformers: Any) -> None:
    _language_model().eval().generate(import_module("torch").tensor([[1, 2]]), max_length=3)


@first_use("transformers", "4.6 to 5.27", "a step of its Trainer", beside="torch accelerate")
def _train(transformers: Any) -> None:
    on_cpu = "use_cpu" if hasattr(transformers.TrainingArguments, "use_cpu") else "no_cuda"
    arguments = transformers.TrainingArguments("out", max_steps=1, report_to=[], **{on_cpu: True})
    samples = [{"input_ids": [1, 2], "labels": [1, 2]}]
    transformers.Trainer(_language_model(), arguments, train_dataset=samples).train()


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
    tokenizers = import_module("tokenizers")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0}, unk_token="a"))
    tokenizer = import_module("transformers").PreTrainedTokenizerFast(tokenizer_object=words)
    tokenizer.save_pretrained("words")
    home = "tokenizers" if find_spec("vllm.tokenizers") else "transformers_utils.tokenizer"
    import_module(f"vllm.{home}").get_tokenizer("./words")


@first_use("diffusers", "0.16 to 0.44", "running a small autoencoder", beside="torch")
def _autoencode(diffusers: Any) -> None:
    diffusers.AutoencoderKL()(import_module("torch").ones(1, 3, 4, 4))


@first_use("datasets", "1.7 to 5.2", "loading a JSON file")
def _load_rows(datasets: Any) -> None:
    pathlib.Path("rows.json").write_text('{"numbers": [1, 2]}\n')
    rows = datasets.load_dataset("json", data_files="rows.json", cache_dir="rows", split="train")
    rows.with_format("numpy")[0]


@first_use("pytorch_lightning", "1.6 to 2.6", "a step of its Trainer", beside="torch")
@first_use("lightning", "2.0 to 2.6", "a step of its Trainer", beside="torch")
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


@first_use("ultralytics", "8.0.112 to 8.4", "loading a checkpoint", beside="torch")
def _load_detector(ultralytics: Any) -> None:
    checkpoint = {"model": ultralytics.YOLO("yolov8n.yaml").model, "train_args": {"task": "detect"}}
    import_module("torch").save(checkpoint, "own.pt")
    ultralytics.YOLO("own.pt")


@first_use("mmengine", "0.8.3 to 0.10", "printing a configuration")
def _print_settings(mmengine: Any) -> None:
    str(mmengine.Config({"model": {"depth": 1}}).pretty_text)


@first_use("pycocotools", "2.0.4 to 2.0", "scoring a detection")
def _score_boxes(pycocotools: Any) -> None:
    truth = import_module("pycocotools.coco").COCO()
    box = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [0, 0, 2, 2], "area": 4, "iscrowd": 0}
    truth.dataset = {"images": [{"id": 1}], "categories": [{"id": 1}], "annotations": [box]}
    box["score"] = 1
    truth.createIndex()
    scorer = import_module("pycocotools.cocoeval").COCOeval(truth, truth, "bbox")
    scorer.evaluate()
    scorer.accumulate()


@first_use("torch_geometric", "2.3 to 2.7", "a graph convolution", beside="torch")
def _convolve_graph(torch_geometric: Any) -> None:
    torch, layers = import_module("torch"), import_module("torch_geometric.nn")
    layers.GCNConv(1, 1)(torch.ones(2, 1), torch.tensor([[0], [1]]))


@first_use("monai", "0.5 to 1.5", "composing transforms")
def _compose(monai: Any) -> None:
    transforms = import_module("monai.transforms")
    transforms.Compose([transforms.RandFlip(1)])(import_module("numpy").ones((1, 2, 2)))


@first_use("albumentations", "1.0 to 2.0", "resizing an image")
def _augment(albumentations: Any) -> None:
    image = import_module("numpy").ones((4, 4, 3), "uint8")
    steps = [albumentations.Resize(2, 2), albumentations.Normalize()]
    albumentations.Compose(steps)(image=image)


@first_use("easyocr", "1.6 to 1.7", "cropping a line of text")
def _crop_line(easyocr: Any) -> None:
    image = import_module("numpy").ones((8, 16), "uint8")
    import_module("easyocr.utils").get_image_list([[0, 16, 0, 8]], [], image)


@first_use("paddleocr", "2.6 to 2.10", "finding the box around a text", without="paddlex")
def _find_box(paddleocr: Any) -> None:
    numpy = import_module("numpy")
    boxes = import_module("paddleocr.ppocr.postprocess.db_postprocess").DBPostProcess()
    boxes({"maps": numpy.ones((1, 1, 16, 16), "float32")}, numpy.array([[16, 16, 1, 1]]))


@first_use("tensorboard", "2.5 to 2.22", "torch's logging of a number", beside="torch")
def _log_number(tensorboard: Any) -> None:
    with import_module("torch.utils.tensorboard").SummaryWriter("log") as writer:
        writer.add_scalar("loss", 1.0)


@first_use("tensorflow", "2.9 to 2.22", "running a layer of its Keras")
def _run_keras(tensorflow: Any) -> None:
    with tensorflow.device("CPU"):
        import_module("tensorflow.keras.layers").Dense(1)(tensorflow.ones((1, 1)))


@first_use("jax", "0.4.18 to 0.10", "inverting a matrix with jax.scipy")
def _invert(jax: Any) -> None:
    import_module("jax.scipy.linalg").inv(jax.numpy.eye(2))


@first_use("flax", "0.7.5 to 0.12", "making a layer")
def _make_layer(flax: Any) -> None:
    jax = import_module("jax")
    import_module("flax.linen").Dense(1).init(jax.random.PRNGKey(0), jax.numpy.ones(1))


@first_use("haiku", "0.0.11 to 0.0.17", "making a layer", beside="jax")
def _transform(haiku: Any) -> None:
    jax = import_module("jax")
    haiku.transform(lambda row: haiku.Linear(1)(row)).init(jax.random.PRNGKey(0), jax.numpy.ones(1))


@first_use("optax", "0.1.7 to 0.2", "a step of Adam")
def _optimise(optax: Any) -> None:
    weights, adam = import_module("jax").numpy.ones(1), optax.adam(0.1)
    adam.update(weights, adam.init(weights))


@first_use("tensorflow_probability", "0.16 to 0.25", "making a distribution", "tensorflow", "jax")
def _distribute(tensorflow_probability: Any) -> None:
    tensorflow_probability.distributions.Normal(0.0, 1.0)


@first_use("gym", "0.17 to 0.26", "a step of CartPole")
@first_use("gymnasium", "0.28 to 1.4", "a step of CartPole")
def _balance(gym: Any) -> None:
    pole = gym.make("CartPole-v1")
    pole.reset()
    pole.step(0)


@first_use("stable_baselines3", "2.0 to 2.9", "a step of PPO", beside="torch")
def _reinforce(stable_baselines3: Any) -> None:
    sizes = {"n_steps": 2, "batch_size": 2, "n_epochs": 1}
    stable_baselines3.PPO("MlpPolicy", "CartPole-v1", device="cpu", **sizes).learn(2)


@first_use("umap", "0.5.3 to 0.6", "embedding a point")
def _embed(umap: Any) -> None:
    """With a single point it checks its input, and compiles nothing."""
    umap.UMAP().fit(import_module("numpy").ones((1, 2)))


@first_use("xgboost", "1.4 to 3.2", "fitting under scikit-learn", beside="scikit-learn")
def _boost(xgboost: Any) -> None:
    _cross_validate(xgboost.XGBClassifier(n_estimators=1, n_jobs=1))


@first_use("lightgbm", "3.2 to 4.7", "fitting under scikit-learn", beside="scikit-learn")
def _boost_lightly(lightgbm: Any) -> None:
    _cross_validate(lightgbm.LGBMClassifier(n_estimators=1, n_jobs=1))


@first_use("scikeras", "0.13 to 0.13", "fitting under scikit-learn", beside="tensorflow")
def _wrap_keras(scikeras: Any) -> None:
    keras = import_module("keras")
    with import_module("tensorflow").device("CPU"):
        model = keras.Sequential([keras.Input([4]), keras.layers.Dense(1)])
        _cross_validate(import_module("scikeras.wrappers").KerasRegressor(model, loss="mse"))


def _cross_validate(model: Any) -> None:
    numpy, selection = import_module("numpy"), import_module("sklearn.model_selection")
    rows, labels = numpy.eye(4), numpy.array([0, 1, 0, 1])
    selection.cross_val_score(model, rows, labels, cv=2, error_score="raise")


@first_use("openai", "1.3 to 3.77", "making a client")
def _make_client(openai: Any) -> None:
    openai.OpenAI(api_key="none")


@first_use("gradio", "3.14 to 6.34", "serving its page")
def _serve_page(gradio: Any) -> None:
    """The application is called as a server would call it, so no port is opened."""
    demo = gradio.Interface(lambda image: image, "image", "image")
    application = gradio.mount_gradio_app(import_module("fastapi").FastAPI(), demo, "/")
    request = {"type": "http", "method": "GET", "path": "/", "query_string": b""}
    request.update(scheme="http", headers=[(b"host", b"localhost")], root_path="")
    messages = [{"type": "http.request"}]

    async def receive() -> object:
        return messages.pop() if messages else await asyncio.Event().wait()

    async def send(message: object) -> None:
        pass

    asyncio.run(application(request, receive, send))
