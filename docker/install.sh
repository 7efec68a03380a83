#!/bin/sh
# Makes the image's virtual environment in the folder given, with its kernels compiled.
set -eu
target=$1
here=$(cd "$(dirname "$0")" && pwd)

python -m venv --without-pip "$target"
python -m pip --python "$target/bin/python" install --quiet --no-cache-dir "$here/..[confluent]"
packages=$("$target/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
install -m 644 "$here/baked_kernels.py" "$packages"
install -m 644 "$here/feed.py" "$here/healthcheck.py" "$target"

# What only the libraries' own developers use.
find "$packages" -type d -name tests -prune -exec rm -r {} +
rm -rf "$packages"/pyarrow/include "$packages"/pyarrow/*flight*

"$target/bin/python" "$here/warm_up.py"
chmod -R a+rX,go-w "$target"
