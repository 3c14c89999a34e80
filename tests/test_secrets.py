"""No command prints a secret or writes one into a file, and none masks what is to be run."""

import re
from pathlib import Path

import pytest

import gpufix
from gpufix.cli import app, reports
from support.fixing import fix
from support.reports import report
from support.wheels import installed

URL = "https://me:hunter@a.example/x?jwt=hunter&code=hunter"
T4 = ["--gpu", "T4", "--driver", "560.35.03", "--glibc", "2.35"]
LINUX = "cp311-cp311-manylinux_2_28_x86_64"


@pytest.mark.parametrize("options", [[], ["--json"]])
@pytest.mark.parametrize("command", ["explain", "fleet"])
def test_quoted_log_holds_no_secret(host, command, options):
    fault = [{"id": "no-driver", "status": "fail", "summary": URL, "evidence": [URL], "fix": [URL]}]
    lines = [report("n1", model=URL, findings=fault), f"n2: ValueError: cannot get {URL}"]
    Path("log").write_text("\n".join(lines))
    result = host.run(command, "log", *options)
    assert "cannot get https://****@a.example/x?****" in result.out
    assert "hunter" not in result.out + result.err


@pytest.mark.parametrize("error", ["RuntimeError: No HIP GPUs are available", "ValueError: odd"])
def test_no_cut_of_a_quote_shows_a_secret(error):
    url = f"https://{'Z' * 40}@proxy/x?jwt={'Z' * 700}"
    for gap in (0, 100, 140, 380, 600):
        result = gpufix.explain(f"{url} {'-' * gap} ) {error} {'-' * gap} {url}\n")
        assert error in repr(result)
        assert "Z" not in repr(result)


@pytest.mark.parametrize("arguments", [["detect", URL], [URL], ["fleet", URL], ["explain", URL]])
def test_usage_error_repeats_no_secret(host, arguments):
    result = host.run(*arguments)
    assert result.code == 2
    assert "****" in result.err and "hunter" not in result.err


def test_error_of_the_api_holds_no_secret():
    with pytest.raises(gpufix.InputError) as caught:
        gpufix.detect(python=URL)
    assert "****" in str(caught.value) and "hunter" not in repr(caught.value)


def test_traceback_holds_no_secret(monkeypatch, capsys):
    def crash(log):
        raise ValueError(URL)

    monkeypatch.setenv("GPUFIX_DEBUG", "1")
    monkeypatch.setattr("sys.argv", ["gpufix", "explain", "log"])
    monkeypatch.setattr("gpufix.api.explanation.explain", crash)
    with pytest.raises(SystemExit):
        app.run(for_running_python=False)
    said = capsys.readouterr().err
    assert "Traceback" in said and "ValueError: https://****@" in said and "hunter" not in said


def test_reports_hold_no_secret(monkeypatch, capsys):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    monkeypatch.setenv("PYTHONPATH", URL)
    finding = gpufix.Finding("import-error", "fail", URL, (URL,))
    machine = gpufix.detect(cpu=True)
    result = gpufix.Verification(machine=machine, python=URL, packages=(), findings=(finding,))
    reports.write_junit(Path("junit.xml"), result)
    reports.annotate(result, stderr=False)
    texts = [Path("junit.xml").read_text(), Path("summary.md").read_text()]
    for text in (*texts, capsys.readouterr().out, "\n".join(reports.bug_report(result))):
        assert "****" in text and "hunter" not in text


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_document_is_whole_or_refused(host, options):
    project = '[project]\nname = "a"\nversion = "1"\ndependencies = ["torch"]\n'
    project += '[project.urls]\nVideo = "https://a.example/watch?v=abc"\n'
    arguments = ["resolve", "torch", "--format", "pyproject", "--offline", *T4, *options]
    Path("pyproject.toml").write_text(project)
    assert "https://a.example/watch?v=abc" in host.run(*arguments).out
    Path("pyproject.toml").write_text(f'{project}[tool.other]\nindex = "{URL}"\n')
    result = host.run(*arguments)
    assert result.code == 2
    assert "[project]" not in result.out and "hunter" not in result.out + result.err
    assert 'index = "https://****@a.example/x?****"' in result.err


def sign_links(indexes):
    for links in indexes.pages.values():
        links[:] = [re.sub(r'(href="[^"#]*)', r"\1?code=hunter", link) for link in links]


@pytest.mark.slow
@pytest.mark.parametrize("file", ["pylock.toml", "requirements.txt"])
def test_lock_holds_no_token_of_a_link(pip_user, indexes, file):
    sign_links(indexes)
    result = pip_user.host.run("lock", *T4, "torch==2.8.0", "torch-scatter", "numpy", "-o", file)
    assert result.code == 0, result.err
    assert "numpy-2.4.6-py3-none-any.whl" in Path(file).read_text()
    assert "hunter" not in Path(file).read_text() + result.out + result.err
    assert pip_user.host.run("lock", "--check", "-o", file).code == 0


@pytest.mark.slow
def test_lock_is_refused_if_a_file_needs_its_token(pip_user, indexes):
    sign_links(indexes)

    class Guarded(indexes.server.RequestHandlerClass):
        def do_GET(self):
            if "/numpy-" in self.path and "hunter" not in self.path:
                self.send_error(403)
            else:
                super().do_GET()

    indexes.server.RequestHandlerClass = Guarded
    result = pip_user.host.run("lock", *T4, "torch==2.8.0", "numpy")
    assert result.code == 3
    assert "only with a token" in result.err and "hunter" not in result.err
    assert not Path("pylock.toml").exists()


def files_with_secret(*folders):
    files = (file for folder in folders for file in Path(folder).rglob("*") if file.is_file())
    return [file for file in files if b"hunter" in file.read_bytes()]


@pytest.mark.slow
def test_refresh_stores_no_token(pip_user, indexes):
    indexes.add("/pypi", "torch", "2.17.0", "cu134", ["cuda-toolkit==13.4.1"], LINUX)
    sign_links(indexes)
    result = pip_user.host.run("refresh")
    assert "new: torch 2.17.0" in result.out and "hunter" not in result.out + result.err
    assert not files_with_secret(pip_user.host.env["GPUFIX_CACHE_DIR"])


@pytest.mark.slow
def test_repair_shows_and_keeps_no_token(pip_user, indexes):
    pip_user.env.add("torch", "2.8.0+cpu", "cpu")
    sign_links(indexes)
    result = fix(pip_user, f"{' '.join(T4)} --variant cu126 --yes")
    assert installed(pip_user.env.python)[0]["torch"] == "2.8.0+cu126"
    assert "hunter" not in result.out + result.err
    (kept,) = Path(pip_user.env.python).parent.parent.rglob(".gpufix")
    assert not files_with_secret(kept)
