# shellcheck shell=bash disable=SC2154 # .ci/slow sets $work
# The check of the public surface fails when a function is removed.

copy_checkout "$work"
cd "$work" || exit
sed -i 's/pub fn softmin/pub(crate) fn softmin/' zendnnl/src/softmax.rs
expect fails "Softmax: pub fn softmin(self) -> Self" tests/api/check rust
expect fails "were removed or changed" tests/api/check --add rust
