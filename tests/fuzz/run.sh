#!/usr/bin/env bash
# Fuzzes jianmu's parsers. It fails on a panic, a hang or 2 GB of memory, and saves the input that caused it.
#
#   tests/fuzz/run.sh checkpoint|skill_md|stream|tree_macro|tree_yaml SECONDS [libFuzzer's options]
#
# searches with one target for some seconds of CPU time, guided by coverage. The corpus and the findings stay in
# tests/fuzz/target/TARGET.
#
#   tests/fuzz/run.sh --brief
#
# gives every target its seeds and a fixed series of mutations of them, so one commit always gets the same inputs.
# CI runs this. The findings go to fuzz/TARGET in the workspace's target folder.
#
# It needs Linux, Perl and a C++ compiler. What is in single quotes is for Perl or libFuzzer to read.
# shellcheck disable=SC2016
set -euo pipefail

workspace_target=$(realpath -m "${CARGO_TARGET_DIR:-$(dirname "$0")/../../target}")
cd "$(dirname "$0")"
root=$PWD/../..
[[ -f Cargo.lock ]] || cp "$root/Cargo.lock" .

# seed PATTERN TEMPLATE PATHS: writes a seed for each match, whose first group takes the place of %s.
# Here and in `words`, a path that does not exist is an error.
seed() {
    (cd "$root" && git ls-files -z --error-unmatch -- "${@:3}" |
        PATTERN=$1 TEMPLATE=$2 xargs -0 perl -MDigest::MD5=md5_hex -0777 -ne '
        while (/$ENV{PATTERN}/gms) {
            my $text = $1;
            $text =~ s/\\\n\s*//g, $text =~ s/\\n/\n/g, $text =~ s/\\"/"/g if $ENV{PATTERN} =~ /^"/;
            $text = sprintf $ENV{TEMPLATE}, $text;
            open my $file, ">", "$ENV{JIANMU_FUZZ_SEEDS}/" . md5_hex($text) or die $!;
            print $file $text;
        }')
}

# words PATHS: the short string literals of a parser's source, which are the words of its format.
words() {
    (cd "$root" && git ls-files --error-unmatch -- "$@" >/dev/null &&
        git grep -ohE '"[A-Za-z0-9_$/.-]{1,40}"' -- "$@" | LC_ALL=C sort -u)
}

quote() {
    printf '"%s"\n' "$@"
}

block='(\{(?:[^{}]++|(?-1))*\})'
numbers=(0 -1 1e999 2147483648 4294967295 9223372036854775807 18446744073709551615)
yaml=(': ' '\x0a- ' '\x0a  ' '---\x0a' '&a ' '*a' '<<: ' '!!str ' '!!binary ' '? ' '|\x0a' '>-\x0a' ' #' .inf '~')

# seeds_and_words TARGET: writes the target's seeds, and prints its dictionary.
seeds_and_words() {
    case $1 in
    checkpoint)
        # The target writes its own seeds, from a real run.
        words jianmu/src/{core/encoding,journal,run}
        quote null true '[0,1]' '\x00' '\x0anode/' '\x0aeffect/' '\"entries\":[1],' '\"edited\":{},'
        quote '\x0amark/1\x09[\"running\",1,1,5]\x0a' '\x0amark/2\x09[\"failure\",1,1,5,[1,2,\"no\"]]\x0a'
        for word in fresh running succeeded failed cancelled idle deferred unrecorded asked begun parked \
            'done' denied approval question unknown_outcome system user assistant tool; do
            quote "\\\"$word\\\""
        done
        ;;
    skill_md)
        seed '(.+)' %s '*/SKILL.md' 'jianmu/src/skill/builtin/*.md'
        seed '^```markdown\n(.*?)^```' %s docs
        seed '"(---\\n(?:[^"\\]|\\.)*)"' %s tests/skill
        seed '"(\w+:(?:[^"\\]|\\.)*)"' $'---\n%s\n---\nDo it.' tests/skill
        words jianmu/src/skill/{constraints,front_matter,load,requirements,schema,values}.rs
        quote "${yaml[@]}"
        ;;
    stream)
        for mode in 0 1 2 3 4 5; do
            seed '(.+)' "${mode}3%s" '*.sse'
        done
        for mode in 0 1; do
            seed "json!\\($block" "${mode}3%s" tests/model
            seed "json!\\($block" "${mode}3data: %s"$'\n\n' tests/model
        done
        words jianmu/src/model/{anthropic,gemini,http,openai} | sed -E 'p; s/"(.*)"/"\\"\1\\":"/'
        quote 'data: ' 'event: ' 'error: ' '[DONE]' '\x0a\x0a' '\x0d\x0a' '\xef\xbb\xbf' '\\ud83d' sk-secret/key
        ;;
    tree_macro)
        seed 'tree! \{\s*(<(?:[^{}]++|'"$block"')*)\}' %s ui-tests docs examples tests/{engine,language} README.md
        seed '#\[subtree\]\s*(?:pub )?(fn [^{]*'"$block)" %s ui-tests docs examples tests/{engine,language}
        seed '^    (\w[^\n]*)' '<S> %s' tests/cases/checks.txt
        seed '^    (\w[^\n]*)' 'fn f(n: &mut u8, list: &[u8]) { tree! { let a: A; let b: B; %s } }' \
            tests/cases/checks.txt
        words jianmu-macros/src/tree/parse
        quote ' -> ' ' => ' '&mut ' '|s| s.' '#[id(\"a\")]' '#[shared(a)]' '///a\x0a' '::<T>' 'r#' '.0.1' \
            'match ' 'let a: A;' ' in ' return 'Some(_)' '()' '{}' "'a" self '\xc3\xa9'
        ;;
    tree_yaml)
        seed '^    (\{[^\n]*)' %s tests/cases/checks.txt
        seed '(.+)' %s '*/tree.yaml'
        seed '^```yaml\n(.*?)^```' %s docs
        seed '"([{\w]+:(?:[^"\\]|\\.)*)"' %s tests/skill/{control.rs,fuzz.rs,trees} jianmu/src/skill/tree/tests.rs
        words jianmu/src/skill/tree/parse tests/cases/checks.rs
        quote "${yaml[@]}" '$n' '$list' '$extra' '$a.f' '$$' '{{a}}' 5ms 'fetch: {url: a}' 'ask: {prompt: a}'
        ;;
    esac
    quote "${numbers[@]}"
}

# prepare TARGET FOLDER: fills the folder for a run, and sets `options` to libFuzzer's options for it.
prepare() {
    rm -rf "$2/seeds" "$2/tmp"
    mkdir -p "$2"/{findings,seeds,tmp}
    export JIANMU_FUZZ_SEEDS=$2/seeds TMPDIR=$2/tmp
    seeds_and_words "$1" >"$2/words"
    options=(-dict="$2/words" -max_len=8192 -rss_limit_mb=2048 -artifact_prefix="$2/findings/" -print_final_stats=1)
}

search() {
    local target=${1:?which target?} seconds=${2:?how many seconds?}
    local work=$PWD/target/$target flags="--cfg fuzzing -Cpasses=sancov-module" host option used
    host=$(rustc --print host-tuple)
    for option in level=4 inline-8bit-counters pc-table trace-compares; do
        flags+=" -Cllvm-args=-sanitizer-coverage-$option"
    done
    # With --target, build scripts and macros do not get the flags.
    RUSTFLAGS=$flags cargo build --target "$host" --target-dir target --bin "$target"

    prepare "$target" "$work"
    mkdir -p "$work/corpus"
    # libFuzzer's own limit counts wall time, of which a busy machine gives it only a share.
    "target/$host/debug/$target" "$work"/{corpus,seeds} "${options[@]}" -timeout=5 "${@:3}" &
    fuzzer=$!
    trap 'kill "$fuzzer" 2>/dev/null || true' EXIT
    while used=$(ps -o times= -p "$fuzzer"); do
        if ((used >= seconds)); then
            echo "Stopping after $((used)) seconds of CPU time."
            kill -USR1 "$fuzzer"
            break
        fi
        sleep 1
    done
    wait "$fuzzer"
}

# run_briefly TARGET RUNS
run_briefly() {
    local work=$workspace_target/fuzz/$1
    prepare "$1" "$work"
    if ! "$workspace_target/debug/$1" "$work/seeds" "${options[@]}" -timeout=60 -seed=1 -runs="$2" &>"$work/log"; then
        cat "$work/log"
        return 1
    fi
    echo "$1: $(grep '^Done' "$work/log")"
}

run_all_briefly() {
    # With the workspace's profile and no RUSTFLAGS, cargo reuses the dependencies that the workspace has built.
    CARGO_PROFILE_DEV_OPT_LEVEL=0 RUSTC_WRAPPER=$PWD/rustc.sh \
        cargo build --target-dir "$workspace_target" --features unguided --bins
    # The counts include the seeds. Each target takes a few seconds of CPU time.
    run_briefly checkpoint 4000
    run_briefly skill_md 3000
    run_briefly stream 20000
    run_briefly tree_macro 8000
    run_briefly tree_yaml 3000
}

if [[ ${1:-} == --brief ]]; then
    run_all_briefly
else
    search "$@"
fi
