#!/bin/sh
# Lists the commits since the last tag, or all of them if there is none.
tag=$(git describe --tags --abbrev=0 2>/dev/null)
git log --no-merges --format='%h %s' "${tag:+$tag..}HEAD"
