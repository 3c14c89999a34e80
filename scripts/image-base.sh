#!/usr/bin/env bash
# image-base.sh FOLDER: makes FOLDER/root, a stand-in for the image python:3.11-slim-bookworm, so
# that a Dockerfile can be built with no registry of images. It needs root, and debootstrap.
set -euo pipefail
folder=$(realpath -m "${1:?give the folder to make it in}")
root=$folder/root
rm -rf "$root"
mkdir -p "$root"

debootstrap --variant=minbase --include=python3-venv,python-is-python3 bookworm "$root" >/dev/null
# As in Python's own image, `python` is in /usr/local and has pip.
chroot "$root" python3 -m venv /usr/local
rm "$root"/var/cache/apt/archives/*.deb
echo force-unsafe-io >"$root/etc/dpkg/dpkg.cfg.d/unsafe-io"
# The network may have a certificate authority of its own.
cp /etc/ssl/certs/ca-certificates.crt "$root/etc/host-certificates.crt"
printf '[global]\ncert = /etc/host-certificates.crt\n' >"$root/etc/pip.conf"
touch "$folder/done"
