"""Recipes and toolchain facts: what `gpufix build` can compile, for which stack, and how."""

from functools import cache
from typing import Literal, NamedTuple, Optional

from msgspec import field
from msgspec.structs import replace

from gpufix.catalog import bundled
from gpufix.catalog.schema import Row, load
from gpufix.model import Finding, Machine
from gpufix.versions import cuda_of, ver


class SourceFix(Row):
    """A replacement of text in a package's source. Source that lacks the text is left alone."""

    #: The rest of a sentence that starts "changed the source".
    reason: str
    files: str
    old: str
    new: str
    #: The torch releases that it is for.
    torch: str = ""


class Recipe(Row):
    """How one package is compiled."""

    name: str
    source: str
    #: The newest release that is known; for a `git` recipe, the version of that source.
    release: Optional[str] = None
    #: Where the source is, if PyPI has no current one.
    git: Optional[str] = None
    #: Values may hold {capabilities} (8.6;9.0), {codes} (86;90) and {families} (80;90).
    variables: dict[str, str] = field(default_factory=dict)
    #: What its setup.py needs and does not declare.
    needs: tuple[str, ...] = ()
    #: What it needs when it runs, torch aside.
    requires: tuple[str, ...] = ()
    fixes: tuple[SourceFix, ...] = ()
    min_capability: Optional[str] = None
    #: Capability -> the oldest CUDA that compiles it for such a GPU.
    min_cuda: dict[str, str] = field(default_factory=dict)
    #: The capabilities that it compiles for, and then refuses to run on.
    rejects: tuple[str, ...] = ()
    #: Its setup.py gives each file the architectures that it is written for.
    own_architectures: bool = False
    gib_per_job: float = 3
    #: CPU minutes for one architecture.
    minutes: int = 10
    #: PyPI has a wheel that installs, so it is compiled only when somebody asks.
    has_wheel: bool = False

    def requirement(self, specifier: str = "") -> str:
        """What to give `gpufix build` for this package."""
        if specifier or self.git or not self.release:
            return self.name + specifier
        return f"{self.name}=={self.release}"

    def duration(self, machine: Machine) -> str:
        """About how long it compiles, in words."""
        kinds = len({gpu.compute_capability for gpu in machine.gpus})
        # A guess: each further architecture repeats only the device's half of the work.
        minutes = round(self.minutes * (1 + max(kinds, 1)) / 2)
        amount = f"{minutes} minutes" if minutes < 120 else f"{round(minutes / 60)} hours"
        return f"about {amount} on one core"


class NvccLimits(Row):
    """What the nvcc of one CUDA level accepts, and where a private copy can come from."""

    cuda: str
    max_gcc: int
    max_clang: int
    channels: tuple[Literal["pypi", "conda"], ...]
    max_glibc: Optional[str] = None

    def accepts_glibc(self, glibc: Optional[str]) -> bool:
        """Whether its headers compile beside those of this glibc."""
        return not (glibc and self.max_glibc) or ver(glibc) <= ver(self.max_glibc)


class TorchHeaders(Row):
    """What torch's headers demand of a compiler, from one release on."""

    since: str
    standard: int
    min_gcc: str
    source: str


class Toolchains(Row):
    """The contents of toolchains.toml."""

    #: gcc's major version -> the newest GLIBCXX version that its libstdc++ defines.
    glibcxx: dict[str, str]
    nvcc: tuple[NvccLimits, ...]
    torch: tuple[TorchHeaders, ...]

    def limits(self, cuda: str) -> NvccLimits:
        """The row of this CUDA level, or of the nearest below it."""
        below = [row for row in self.nvcc if ver(row.cuda) <= ver(cuda)]
        return below[-1] if below else self.nvcc[0]

    def headers(self, torch_release: str) -> TorchHeaders:
        """The row that holds for this release of torch, or for a nightly of it."""
        release = ver(torch_release).release
        below = [row for row in self.torch if ver(row.since).release <= release]
        return below[-1] if below else self.torch[0]


class _RecipeFile(Row):
    general: Recipe
    recipe: tuple[Recipe, ...]


class Recipes(NamedTuple):
    """Every recipe, with the toolchain facts that decide where one can run."""

    general: Recipe
    known: dict[str, Recipe]
    toolchains: Toolchains

    def find(self, name: str) -> Optional[Recipe]:
        """The recipe of a normalised name, if the package has one of its own."""
        return self.known.get(name)

    def complete(self, name: str) -> Recipe:
        """What a build of this package follows: the general recipe, and its own on top."""
        own = self.find(name) or Recipe(name, self.general.source)
        variables = {**self.general.variables, **own.variables}
        return replace(own, variables=variables, needs=self.general.needs + own.needs)

    def obstacle(
        self, name: str, machine: Machine, torch_release: str, torch_variant: str
    ) -> Optional[str]:
        """Why it cannot be built for this stack with no toolkit at hand, or None if it can.

        The answer continues a sentence whose subject is the package.
        """
        cuda = cuda_of(torch_variant)
        if not cuda:
            return f"can be compiled only for a CUDA torch, not {torch_release} ({torch_variant})"
        if machine.os != "linux":
            return "needs MSVC and a CUDA toolkit to compile, which gpufix cannot fetch"
        if not self.toolchains.limits(cuda).channels:
            return f"needs a CUDA {cuda} toolkit to compile, which gpufix cannot fetch"
        if not machine.gpus or not all(gpu.compute_capability for gpu in machine.gpus):
            return "can be compiled only for known GPUs: name them with --gpu"
        return self.gpu_obstacle(name, machine, cuda)

    def gpu_obstacle(
        self, name: str, machine: Machine, cuda: Optional[str] = None
    ) -> Optional[str]:
        """Which GPU it cannot serve with this CUDA, as the rest of a sentence about it."""
        recipe = self.complete(name)
        minimum = recipe.min_capability
        for gpu in machine.gpus:
            if not (capability := gpu.compute_capability):
                continue
            if minimum and ver(capability) < ver(minimum):
                return f"needs compute capability {minimum} or more, which {gpu.label} lacks"
            if capability in recipe.rejects:
                return f"does not support {gpu.label}"
            oldest = recipe.min_cuda.get(capability)
            if oldest and cuda and ver(cuda) < ver(oldest):
                return f"needs CUDA {oldest} or later to compile for {gpu.label}"
        return None

    def compile_warning(self, name: str, machine: Machine) -> Finding:
        """The warning that goes with a plan in which this package is compiled."""
        recipe = self.find(name)
        if recipe is None:
            summary = f"`gpufix build` compiles {name} from its source, which can take many minutes"
            return Finding("source-build", "warn", summary)
        summary = (
            f"{name} has no wheel for this stack, so `gpufix build` compiles it: "
            f"{recipe.duration(machine)}, less on several"
        )
        fix = "--prebuilt astral takes a wheel from Astral's GPU index instead, if it lists one"
        return Finding("source-build", "warn", summary, fix=(fix,))


@cache
def load_recipes() -> Recipes:
    """Read the bundled recipes and toolchain facts. Raises MatrixError."""
    folder = bundled().folder
    file = load(folder / "recipes.toml", _RecipeFile)
    known = {recipe.name: recipe for recipe in file.recipe}
    return Recipes(file.general, known, load(folder / "toolchains.toml", Toolchains))
