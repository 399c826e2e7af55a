#!/usr/bin/env bash
# Cargo's RUSTC_WRAPPER for `run.sh --brief`. It sets `--cfg fuzzing` for the two packages that read it.
# In RUSTFLAGS, the flag would make cargo build every dependency again.
case ${CARGO_PKG_NAME:-} in
jianmu | jianmu-fuzz) exec "$@" --cfg fuzzing ;;
*) exec "$@" ;;
esac
