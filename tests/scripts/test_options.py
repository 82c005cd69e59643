"""The value of an option of pip or uv is never read as a package."""

import pytest

from rocmpin.files import TextFile
from rocmpin.scripts.kinds import ScriptKind
from rocmpin.scripts.reader import read_script

# Written out, so that a name which is lost from the parser's list is missed.
WITH_VALUE = """
--abi --allow-insecure-host --build-constraint --build-constraints --cache-dir --cert --client-cert --color
--config-file --config-setting --config-settings --constraint --default-timeout --directory --editable
--exclude-newer --exists-action --extra --extra-index-url --find-links --global-option --group --implementation
--index --index-strategy --index-url --install-option --keyring-provider --link-mode --log --no-binary
--no-build-isolation-package --only-binary --override --overrides --platform --prefix --prerelease --progress-bar
--project --proxy --python --python-platform --python-version --refresh-package --reinstall-package --report
--requirement --resolution --resume-retries --retries --root --root-user-action --src --target --timeout
--torch-backend --trusted-host --upgrade-package --upgrade-strategy --uploaded-prior-to --use-deprecated
--use-feature
-r -c -e -i -f -t -p -P -C --requirements --constraints --default-index --pypi-url
"""


@pytest.mark.parametrize("option", WITH_VALUE.split())
def test_an_option_takes_its_value(option):
    script = TextFile("a.sh", f"pip install a {option} value b\nuv pip install a {option} value b\n")
    (run,) = read_script(script, ScriptKind.SHELL, frameworks=()).runs
    assert [[one.value.text for one in step.command.operands] for step in run.commands] == [["a", "b"]] * 2
    assert [[one.value for one in step.command.options] for step in run.commands] == [["value"]] * 2
