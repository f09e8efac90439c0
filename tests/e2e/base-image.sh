#!/bin/bash
# Builds localhost/debian-python from Debian's packages: a BASE_IMAGE for machines that reach no
# container registry. Run it as root.
set -euo pipefail

root=$(mktemp -d)
trap 'rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"
unshare --mount debootstrap --variant=minbase \
  --include=ca-certificates,python3-dev,python3-pip,python-is-python3 bookworm "$root"
rm -rf "$root"/usr/lib/python3*/EXTERNALLY-MANAGED "$root"/var/cache/apt/archives/*.deb

container=$(buildah from scratch)
buildah add --quiet "$container" "$root" /
buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
buildah commit --quiet --rm "$container" localhost/debian-python
