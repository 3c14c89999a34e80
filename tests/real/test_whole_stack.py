"""The commands for a whole stack, run as printed over real CUDA torch."""

import json

from support.wheels import installed

PROGRAM = """
import timm, torch, torchcodec, xformers.ops
assert torch.version.cuda == "13.0"
assert xformers.ops.memory_efficient_attention
print(timm.create_model("resnet10t", num_classes=3)(torch.ones(2, 3, 32, 32)).shape)
"""


def test_printed_commands_install_the_pins_and_the_result_imports(online, copy_of):
    install = copy_of("cuda-torch")
    torch = installed(install.python)[0]["torch"]
    request = ["timm<=1.0.30", "xformers<=0.0.36", "torchcodec<=1.0.0"]
    options = ["--gpu", "A100", "--driver", "580.95.05", "--python", install.python, "--json"]

    def answer():
        result = online.run("resolve", *request, *options)
        assert result.code == 0, result.out
        return json.loads(result.out)["environments"][0]

    planned = answer()
    done = online.run("-ec", "\n".join(planned["commands"]), program=["/bin/sh"])
    assert done.code == 0, done.err
    versions = installed(install.python)[0]
    assert (versions["torch"], versions["xformers"]) == (torch, "0.0.35")
    assert all(versions[name] == planned["pins"][name] for name in ("timm", "torchcodec"))
    assert "[2, 3]" in online.run("-c", PROGRAM, program=[install.python]).out
    assert answer()["commands"] == []
