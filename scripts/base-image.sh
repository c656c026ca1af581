#!/usr/bin/env bash
# Makes harness-base:local from Debian's packages, for machines that reach no image registry.
# Usage: base-image.sh [ENGINE]; the default is Docker if it answers, else Podman.
set -euo pipefail

engine=${1:-$(docker info > /dev/null 2>&1 && echo docker || echo podman)}
if ! "$engine" info > /dev/null 2>&1; then
  echo "No container engine answers. Start Docker or install Podman." >&2
  exit 1
fi
if ! command -v mmdebstrap > /dev/null; then
  echo "This needs mmdebstrap: sudo apt-get install mmdebstrap" >&2
  exit 1
fi

folder=$(mktemp --directory)
trap 'rm -rf "$folder"' EXIT
echo "Making a Debian 12 root file system" >&2
mmdebstrap --quiet --variant=minbase --include=ca-certificates bookworm "$folder/base.tar"
"$engine" import "$folder/base.tar" harness-base:local
