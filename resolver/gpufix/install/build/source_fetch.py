"""Getting the source that a requirement names, without running any of it."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import tarfile
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qs, urlsplit
from urllib.request import url2pathname

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from gpufix import config, process
from gpufix.catalog.mirrors import printable_urls
from gpufix.catalog.recipes import Recipes
from gpufix.errors import InputError, SourceError
from gpufix.indexes.client import Client, Missing
from gpufix.indexes.downloads import download
from gpufix.indexes.network import network
from gpufix.indexes.pages import Sdist, read_page
from gpufix.install.build import build_cache
from gpufix.install.build.build_log import BuildError, BuildLog, refusal
from gpufix.install.build.source_tree import SourceTree, hash_of

_GITHUB = "https://github.com"
_GIT_TIMEOUT = 60
_FORMS = "give a name such as torch-scatter==2.1.2, a git URL or a folder"


@dataclass(frozen=True)
class Location:
    """Where a source is: exactly one of `release`, `git` and `folder` is set."""

    release: Requirement | None = None
    git: str | None = None
    revision: str = "HEAD"
    folder: Path | None = None
    subdirectory: str = ""
    #: The package's name, where the requirement gives it.
    name: str | None = None


def locate(text: str, recipes: Recipes) -> Location:
    """Read a requirement: a name with a specifier, a git URL, a folder, or `NAME @ URL`."""
    path, _, fragment = text.partition("#subdirectory=")
    # A name that has a recipe means that package, as it does for pip, whatever folders lie here.
    is_project = not recipes.find(canonicalize_name(text)) and _is_project(Path(path, fragment))
    if is_project or re.match(r"[.~/\\]|[A-Za-z]:[/\\]", text):
        return _folder(Path(os.path.expanduser(path)), fragment)
    config.refuse_credential(text, "the requirement")
    if found := re.fullmatch(r"([\w.-]+@[\w.-]+):(?!//)(\S+)", text):  # git@host:owner/name
        return _url(f"git+ssh://{found[1]}/{found[2]}")
    if re.match(r"[\w+]+://", text):
        return _url(text)
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        if re.search(r"[/\\]", text):
            return _folder(Path(path), fragment)
        raise InputError(f"cannot build {text[:200]!r}; {_FORMS}") from None
    name = canonicalize_name(requirement.name)
    if requirement.url:
        return _url(requirement.url, name)
    recipe = recipes.find(name)
    if not (recipe and recipe.git):
        return Location(release=requirement, name=name)
    location = _url(recipe.git, name)
    if not requirement.specifier or (recipe.release or "0") in requirement.specifier:
        return location
    pins = [each.version for each in requirement.specifier if each.operator == "=="]
    if not pins or pins[0].endswith("*"):
        raise InputError(f"{name} comes from git; pin one version with ==, or give a git URL")
    return Location(None, location.git, f"v{pins[0]}", None, location.subdirectory, name)


def _is_project(folder: Path) -> bool:
    return any(os.path.isfile(folder / name) for name in ("setup.py", "pyproject.toml"))


def _folder(folder: Path, subdirectory: str, name: str | None = None) -> Location:
    if not os.path.isdir(folder):
        raise InputError(f"{folder} is not a folder; {_FORMS}")
    if not _is_project(folder / _inside(subdirectory)):
        raise InputError(f"{folder / subdirectory} has no setup.py or pyproject.toml")
    return Location(folder=folder.resolve(), subdirectory=subdirectory, name=name)


def _inside(subdirectory: str) -> str:
    if os.path.isabs(subdirectory) or ".." in Path(subdirectory).parts:
        raise InputError(f"the subdirectory {subdirectory!r} must lie inside the source")
    return subdirectory


def _url(url: str, name: str | None = None) -> Location:
    try:
        parts = urlsplit(url)
    except ValueError:
        raise InputError(f"{url[:200]!r} is not a URL") from None
    subdirectory = _inside(parse_qs(parts.fragment).get("subdirectory", [""])[0])
    if parts.scheme == "file":
        return _folder(Path(url2pathname(parts.path)), subdirectory, name)
    scheme = parts.scheme.removeprefix("git+")
    path, _, revision = parts.path.partition("@")
    is_file = path.endswith((".whl", ".zip", ".tar.gz"))
    if is_file or revision.startswith("-") or scheme not in ("https", "http", "ssh", "git", "file"):
        raise InputError(f"cannot build {url[:200]!r}; {_FORMS}")
    repository = f"{scheme}://{parts.netloc}{path}"
    return Location(None, repository, revision or "HEAD", None, subdirectory, name)


def fetch_source(
    location: Location, mirrors: Mapping[str, str], prefix: str, log: BuildLog
) -> SourceTree:
    """The source, in the user's folder or in the cache. Raises BuildError, or InputError."""
    fragment = f"#subdirectory={location.subdirectory}" if location.subdirectory else ""
    if location.release:
        tree = _release(location.release, mirrors, prefix, log)
    elif location.folder:
        folder = location.folder
        tree = SourceTree(folder, location.subdirectory, f"{folder}{fragment}", hash_of(folder))
    else:
        folder, commit = _checkout(str(location.git), location.revision, mirrors, log)
        requirement = f"git+{location.git}@{commit}{fragment}"
        tree = SourceTree(folder, location.subdirectory, requirement, commit)
    if not _is_project(tree.project):
        raise InputError(
            f"{tree.requirement} has no setup.py or pyproject.toml; "
            "name the project's folder with #subdirectory=FOLDER"
        )
    return tree


def _checkout(
    url: str, revision: str, mirrors: Mapping[str, str], log: BuildLog
) -> tuple[Path, str]:
    """A checkout with its submodules, and its commit. A commit is fetched only once."""
    if not process.which("git"):
        summary = f"{url} is a git repository, and git is not on PATH"
        raise refusal("download-failed", summary, "install git, or give a folder with the source")
    git = ["git"]
    if (mirror := printable_urls(mirrors).get("github", _GITHUB)) != _GITHUB:
        git += ["-c", f"url.{mirror}/.insteadOf={_GITHUB}/"]
    env = {**os.environ, "GIT_TERMINAL_PROMPT": "0"}
    cure = "check the URL, the revision and the network, or give a folder with the source"
    commit = revision
    if not re.fullmatch(r"[0-9a-f]{7,40}", revision):
        log.progress(f"asking {url} for {revision}")
        query = [*git, "ls-remote", "--", url, revision, f"{revision}^{{}}"]
        # With no repository, git reads no settings from the working folder.
        answer = process.run(query, _GIT_TIMEOUT, {**env, "GIT_DIR": os.devnull}).output
        refs = {ref: sha for sha, ref in re.findall(r"^([0-9a-f]{40})\t(\S+)", answer, re.M)}
        names = (f"refs/tags/{revision}^{{}}", f"refs/tags/{revision}", f"refs/heads/{revision}")
        commit = next((refs[name] for name in (*names, revision) if name in refs), "")
        if not commit:
            evidence = answer.strip().splitlines()[:1]
            summary = f"cannot find {revision} in {url}"
            raise refusal("download-failed", summary, cure, evidence=evidence)

    def make(folder: Path) -> None:
        folder.mkdir()
        # Only a whole hash can be fetched by itself.
        what = ["--depth", "1", "origin", commit] if len(commit) == 40 else ["origin"]
        steps = [
            ["init", "--quiet"],
            ["remote", "add", "origin", url],
            ["fetch", "--quiet", *what],
            ["checkout", "--quiet", "--detach", commit],
            ["submodule", "update", "--quiet", "--init", "--recursive", "--depth", "1"],
        ]
        for step in steps:
            if not log.run([*git, *step], f"fetching {url}", env, folder):
                raise BuildError(log.failure("download-failed", f"cannot fetch {url}", cure))

    name = re.sub(r"[^\w.-]", "-", url.rstrip("/").rpartition("/")[2])
    folder = build_cache.build_folder() / "sources" / f"{name}-{build_cache.digest(url, commit)}"
    return build_cache.ensure(folder, make, log.progress), commit


def _release(
    requirement: Requirement, mirrors: Mapping[str, str], prefix: str, log: BuildLog
) -> SourceTree:
    """The newest source release that the user's index has for the requirement."""
    with build_cache.scratch_folder() as scratch:
        client = Client(network(mirrors, prefix=prefix), scratch)
        try:
            sdist = _newest_sdist(client, requirement)
            identity = build_cache.digest(sdist.sha256 or sdist.url)
            folder = build_cache.ensure(
                build_cache.build_folder() / "sources" / f"{sdist.name}-{sdist.version}-{identity}",
                lambda folder: _unpack(client, sdist, folder, log),
                log.progress,
            )
        except SourceError as error:
            earlier = _cached_release(requirement)
            if earlier is None:
                raise BuildError(SourceError(error.url, error.cause, "pypi").finding) from None
            folder = earlier
    name, version, identity = folder.name.rsplit("-", 2)
    root = next(filter(Path.is_dir, sorted(folder.iterdir())), folder)
    return SourceTree(root, "", f"{name}=={version}", identity)


def _cached_release(requirement: Requirement) -> Path | None:
    """A pinned release that was fetched before. It lets a node with no network use the cache."""
    name, sources = canonicalize_name(requirement.name), build_cache.build_folder() / "sources"
    pins = [each.version for each in requirement.specifier if each.operator == "=="]
    folders = sources.glob(f"{name}-{pins[0]}-*") if pins and "*" not in pins[0] else ()
    return next(filter(build_cache.is_complete, folders), None)


def _newest_sdist(client: Client, requirement: Requirement) -> Sdist:
    name, listed = canonicalize_name(requirement.name), list[Sdist]()
    for index in (client.network.sources["pypi"], *(each.url for each in client.network.extra)):
        with contextlib.suppress(Missing):
            listed += read_page(client, f"{index}/{name}/").sdists
    # A withdrawn release counts only when it is pinned, as for pip.
    is_pinned = any(each.operator in ("==", "===") for each in requirement.specifier)
    usable = [sdist for sdist in listed if sdist.name == name and (is_pinned or not sdist.yanked)]
    versions = list(requirement.specifier.filter(sdist.version for sdist in usable))
    if not versions:
        newest = [f"the newest is {max(each.version for each in usable)}"] if usable else []
        summary = f"the index has no source release of {requirement}"
        cure = "check the name and the version, or give the project's git URL or folder"
        raise refusal("no-matching-wheel", summary, cure, evidence=newest)
    return next(sdist for sdist in usable if sdist.version == max(versions))


def _unpack(client: Client, sdist: Sdist, folder: Path, log: BuildLog) -> None:
    archive = client.scratch / "source"
    with archive.open("w+b") as file:
        digest = download(client, sdist.url, file, log.progress)
    if sdist.sha256 not in (None, digest):
        raise SourceError(sdist.url, "its hash is not the one that was listed for it")
    try:
        if sdist.filename.endswith(".zip"):
            shutil.unpack_archive(archive, folder, "zip")
        else:
            _untar(archive, folder)
    except (tarfile.TarError, zipfile.BadZipFile, shutil.ReadError, EOFError) as error:
        raise SourceError(sdist.url, f"it cannot be unpacked: {error}") from None


def _untar(archive: Path, folder: Path) -> None:
    """Unpack nothing that lies, or leads, outside the folder."""
    with tarfile.open(archive) as tar:
        if hasattr(tarfile, "data_filter"):
            tar.extractall(folder, filter="data")
            return
        for member in tar:  # Python before 3.9.17, 3.10.12 and 3.11.4.
            if member.isfile() and (folder / member.name).resolve().is_relative_to(
                folder.resolve()
            ):
                tar.extract(member, folder)
