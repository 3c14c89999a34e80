"""First uses of torch, of the packages that train with it, and of Gym."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from .registry import first_use


@first_use("torch", "2.4 to 2.14", "loading its compiler", unmet="triton")
def _load_compiler(torch: Any) -> None:
    """Many programs never compile, so only a triton that torch does not allow is worth the time."""
    import_module("torch._inductor.runtime.triton_heuristics")
    import_module("torch._inductor.codecache").CacheBase.get_system()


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


@first_use("torch_geometric", "2.3 to 2.7", "a graph convolution", beside="torch")
def _convolve_graph(torch_geometric: Any) -> None:
    torch, layers = import_module("torch"), import_module("torch_geometric.nn")
    layers.GCNConv(1, 1)(torch.ones(2, 1), torch.tensor([[0], [1]]))


@first_use("tensorboard", "2.5 to 2.22", "torch's logging of a number", beside="torch")
def _log_number(tensorboard: Any) -> None:
    with import_module("torch.utils.tensorboard").SummaryWriter("log") as writer:
        writer.add_scalar("loss", 1.0)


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
