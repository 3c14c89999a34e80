"""Call a project's build backend in the working folder: `wheel_backend.py SETTINGS HOOK OUTPUT`.

It runs in the target's Python with no isolation, so that the build sees the installed torch.
"""

from __future__ import annotations

import functools
import importlib
import json
import multiprocessing
import multiprocessing.connection
import os
import sys
from typing import Any, Callable, Sequence


def describe_gpus(capabilities: list[str]) -> None:
    """Answer a setup.py that asks torch for the GPUs with the target's, whatever is here."""
    cuda = importlib.import_module("torch.cuda")
    gpus = [tuple(map(int, capability.split("."))) for capability in capabilities]
    vars(cuda).update(
        is_available=lambda: True,
        device_count=lambda: len(gpus),
        current_device=lambda: 0,
        get_device_capability=lambda device=0: gpus[device if isinstance(device, int) else 0],
    )


def run_forked(tasks: Sequence[Callable[[], object]], at_once: int) -> None:
    """Run each task in a process of its own, and stop at the first that fails.

    Threads would not do: torch switches one shared compiler object between nvcc and gcc.
    """
    context = multiprocessing.get_context("fork")
    waiting = list(tasks)
    running: dict[Any, Any] = {}
    while waiting or running:
        while waiting and len(running) < at_once:
            child = context.Process(target=_run_task, args=(waiting.pop(0),))
            child.start()
            running[child.sentinel] = child
        for sentinel in multiprocessing.connection.wait(list(running)):
            child = running.pop(sentinel)
            child.join()
            if child.exitcode:
                sys.stdout.flush()
                os._exit(1)  # An ordinary exit would wait for the others; gpufix ends them.


def _run_task(task: Callable[[], object]) -> None:
    try:
        task()
    except Exception as error:
        sys.exit(f"error: {error}")


def compile_in_parallel(jobs: int, count_file: str) -> None:
    """Make setuptools work on several extensions, and several files of each, at once.

    The compiler shim keeps the number of running compilers at `jobs`. The number of source
    files is written to `count_file`, for the progress line.
    """
    build_ext = importlib.import_module("setuptools.command.build_ext").build_ext
    one_by_one = build_ext.build_extensions

    def build_extensions(command: Any) -> None:
        extensions = command.extensions
        command.check_extensions_list(extensions)
        with open(count_file, "w") as file:
            file.write(str(sum(len(extension.sources) for extension in extensions)))
        if not getattr(command, "use_ninja", False):
            _compile_files_at_once(command.compiler, jobs)
        # A command of the package's own may count on their order, or share state among them.
        is_customised = type(command).build_extension is not build_ext.build_extension
        # The object of a source such as ../../src/a.cu lands outside its extension's folder.
        leaves_folder = any(".." in source for each in extensions for source in each.sources)
        if is_customised or leaves_folder or command.shlibs or _link_to_each_other(extensions):
            one_by_one(command)
        else:
            tasks = [functools.partial(_build_apart, command, each) for each in extensions]
            run_forked(tasks, 2 * jobs)

    build_ext.build_extensions = build_extensions


def _compile_files_at_once(compiler: Any, jobs: int) -> None:
    compile_files = compiler.compile

    def compile_each(sources: list[str], output_dir: str = "", *more: Any, **options: Any) -> Any:
        objects = compiler.object_filenames(sources, output_dir=output_dir or "")
        for path in objects:
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        tasks = [
            functools.partial(compile_files, [source], output_dir, *more, **options)
            for source in sorted(sources, key=lambda name: not name.endswith(".cu"))  # Slow first.
        ]
        run_forked(tasks, jobs)
        return objects

    compiler.compile = compile_each


def _build_apart(command: Any, extension: Any) -> None:
    """Extensions may share a source file, and each ninja run needs a folder to itself."""
    command.build_temp = os.path.join(command.build_temp, extension.name)
    os.makedirs(os.path.dirname(command.get_ext_fullpath(extension.name)), exist_ok=True)
    command.build_extension(extension)


def _link_to_each_other(extensions: list[Any]) -> bool:
    names = {extension.name.rpartition(".")[2] for extension in extensions}
    for extension in extensions:
        for library in (*extension.libraries, *extension.extra_objects):
            stem = os.path.basename(library).lstrip(":").partition(".")[0]
            if names & {stem, f"lib{stem}"}:
                return True
    return False


def allow_any_architecture() -> None:
    """Get past torch's fixed list of architectures. The compiler shim puts in the real ones."""
    extension = importlib.import_module("torch.utils.cpp_extension")
    try:
        extension._get_cuda_arch_flags()
    except ValueError:
        os.environ["TORCH_CUDA_ARCH_LIST"] = "8.0"


def main() -> None:
    """Build the wheel, or print what the backend needs for that."""
    path, hook, output = sys.argv[1:]
    with open(path) as file:
        settings = json.load(file)
    # In place of this file's folder, whose modules would hide the project's.
    sys.path[:1] = [os.path.abspath(folder) for folder in settings["backend_path"]]
    importlib.import_module("setuptools")  # It has to come before anything imports distutils.
    describe_gpus(settings["capabilities"])
    if os.name != "nt":
        allow_any_architecture()
        compile_in_parallel(settings["jobs"], os.path.join(os.path.dirname(path), "file-count"))
    module, _, attributes = settings["backend"].partition(":")
    backend = importlib.import_module(module)
    for name in filter(None, attributes.split(".")):
        backend = getattr(backend, name)
    if hook == "build":
        backend.build_wheel(output)
    else:
        requires: list[str] = getattr(backend, "get_requires_for_build_wheel", list)()
        print("\n" + json.dumps({"requires": requires}))


if __name__ == "__main__":
    main()
