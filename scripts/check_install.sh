#!/usr/bin/env bash
# Installs the base package from a wheel and from a git URL, outside the checkout,
# and has each screen a real radiograph with no network.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"${PYTHON:-python3}" -m venv env
pip="env/bin/python -m pip --quiet"

screen_offline() {
    unshare --map-root-user --net env/bin/lunglens screen "$radiograph" --out "$1"
    test -s "$1/report.html"
}

$pip wheel --no-deps --wheel-dir dist "$checkout"
$pip install dist/lunglens-*.whl pydicom-data
radiograph=$(find env -name RG1_UNCR.dcm)
env/bin/python -c "import importlib.util; assert not importlib.util.find_spec('torch')"
screen_offline from-wheel

$pip uninstall --yes lunglens
$pip install "git+file://$checkout"
screen_offline from-git
