"""First uses of the packages for images."""

from __future__ import annotations

import contextlib
import json
import pathlib
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from .registry import first_use


@first_use("diffusers", "0.16 to 0.44", "running a small autoencoder", beside="torch")
def _autoencode(diffusers: Any) -> None:
    diffusers.AutoencoderKL()(import_module("torch").ones(1, 3, 4, 4))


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


@first_use("paddleocr", "3.1 to 3.8", "looking for text", beside="paddlex")
def _look_for_text(paddleocr: Any) -> None:
    """Only a CPU build gets a model. The users of any other never meet its faults on the CPU."""
    name = "PP-OCRv5_mobile_det"
    if find_spec("paddle") and not import_module("paddle").is_compiled_with_cuda():
        _save_detector(name)
    with contextlib.suppress(FileNotFoundError):
        detector = paddleocr.TextDetection(model_name=name, model_dir=".", device="cpu")
        detector.predict(import_module("numpy").ones((32, 32, 3), "uint8"))


def _save_detector(name: str) -> None:
    """Like the real ones, it upsamples."""
    paddle = import_module("paddle")
    model = paddle.nn.Sequential(paddle.nn.Conv2D(3, 1, 1, 2), paddle.nn.Upsample(scale_factor=2))
    paddle.jit.save(model, "./inference", [paddle.static.InputSpec([1, 3, None, None])])
    steps = {"DetResizeForTest": {}, "NormalizeImage": {"order": "hwc"}, "ToCHWImage": {}}
    settings = {
        "Global": {"model_name": name},
        "PreProcess": {"transform_ops": [{step: options} for step, options in steps.items()]},
        "PostProcess": {"name": "DBPostProcess"},
    }
    pathlib.Path("inference.yml").write_text(json.dumps(settings))


@first_use("mediapipe", "0.10.11 to 0.10.21", "looking for a face")
def _find_face(mediapipe: Any) -> None:
    with mediapipe.solutions.face_detection.FaceDetection() as detector:
        detector.process(import_module("numpy").ones((8, 8, 3), "uint8"))
