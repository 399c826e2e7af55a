#!/usr/bin/env bash
# Fuzzes one target for some seconds of CPU time, and fails on a panic, a hang or 2 GB of memory.
#
#   tests/fuzz/run.sh checkpoint|skill_md|stream|tree_macro|tree_yaml SECONDS [libFuzzer's options]
#
# The corpus and the findings stay in tests/fuzz/target/TARGET. It needs Linux, Perl and a C++ compiler.
# What is in single quotes is for Perl or libFuzzer to read.
# shellcheck disable=SC2016
set -euo pipefail

target=${1:?which target?} seconds=${2:?how many seconds?}
shift 2
cd "$(dirname "$0")"
root=$PWD/../.. work=$PWD/target/$target
host=$(rustc --print host-tuple)

flags="--cfg fuzzing -Cpasses=sancov-module"
for option in level=4 inline-8bit-counters pc-table trace-compares; do
    flags+=" -Cllvm-args=-sanitizer-coverage-$option"
done
[[ -f Cargo.lock ]] || cp "$root/Cargo.lock" .
# With --target, build scripts and macros do not get the flags.
RUSTFLAGS=$flags cargo build --target "$host" --target-dir target --bin "$target"

rm -rf "$work/seeds" "$work/tmp"
mkdir -p "$work"/{corpus,findings,seeds,tmp}
export JIANMU_FUZZ_SEEDS=$work/seeds TMPDIR=$work/tmp

# seed PATTERN TEMPLATE PATHS: writes a seed for each match, whose first group takes the place of %s.
seed() {
    (cd "$root" && git ls-files -z -- "${@:3}" | PATTERN=$1 TEMPLATE=$2 xargs -0 perl -0777 -ne '
        while (/$ENV{PATTERN}/gms) {
            my $text = $1;
            $text =~ s/\\\n\s*//g, $text =~ s/\\n/\n/g, $text =~ s/\\"/"/g if $ENV{PATTERN} =~ /^"/;
            open my $file, ">", "$ENV{JIANMU_FUZZ_SEEDS}/$$-" . ++$count or die $!;
            printf $file $ENV{TEMPLATE}, $text;
        }')
}

# words PATHS: the short string literals of a parser's source, which are the words of its format.
words() {
    (cd "$root" && git grep -ohE '"[A-Za-z0-9_$/.-]{1,40}"' -- "$@" | sort -u)
}

quote() {
    printf '"%s"\n' "$@"
}

block='(\{(?:[^{}]++|(?-1))*\})'
numbers=(0 -1 1e999 2147483648 4294967295 9223372036854775807 18446744073709551615)
yaml=(': ' '\x0a- ' '\x0a  ' '---\x0a' '&a ' '*a' '<<: ' '!!str ' '!!binary ' '? ' '|\x0a' '>-\x0a' ' #' .inf '~')
case $target in
checkpoint)
    # The target writes its own seeds, from a real run.
    words jianmu/src/{core/encoding,journal,run}
    quote null true '[0,1]' '\x00' '\x0anode/' '\x0aeffect/' '\"entries\":[1],' '\"edited\":{},'
    for word in fresh running succeeded failed cancelled idle deferred unrecorded asked begun parked \
        'done' denied approval question unknown_outcome system user assistant tool; do
        quote "\\\"$word\\\""
    done
    ;;
skill_md)
    seed '(.+)' %s '*/SKILL.md' 'jianmu/src/skill/builtin/*.md'
    seed '^```markdown\n(.*?)^```' %s docs/skills.md
    seed '"(---\\n(?:[^"\\]|\\.)*)"' %s tests/skill
    seed '"(\w+:(?:[^"\\]|\\.)*)"' $'---\n%s\n---\nDo it.' tests/skill
    words jianmu/src/skill/{constraints,front_matter,load,requirements,schema,values}.rs
    quote "${yaml[@]}"
    ;;
stream)
    for options in 0 1 2 3 4 5; do
        seed '(.+)' "${options}3%s" '*.sse'
    done
    for options in 0 1; do
        seed "json!\\($block" "${options}3%s" tests/model
        seed "json!\\($block" "${options}3data: %s"$'\n\n' tests/model
    done
    words jianmu/src/model/{anthropic,gemini,http,openai} | sed -E 'p; s/"(.*)"/"\\"\1\\":"/'
    quote 'data: ' 'event: ' 'error: ' '[DONE]' '\x0a\x0a' '\x0d\x0a' '\xef\xbb\xbf' '\\ud83d' sk-secret/key
    ;;
tree_macro)
    seed 'tree! \{\s*(<(?:[^{}]++|'"$block"')*)\}' %s ui-tests docs examples tests/engine README.md
    seed '#\[subtree\]\s*(?:pub )?(fn [^{]*'"$block)" %s ui-tests docs examples tests/engine
    seed '^    (\w[^\n]*)' '<S> %s' tests/cases/checks.txt
    seed '^    (\w[^\n]*)' 'fn f(n: &mut u8, list: &[u8]) { tree! { let a: A; let b: B; %s } }' \
        tests/cases/checks.txt
    words jianmu-macros/src/{rules/outline.rs,tree/parse}
    quote ' -> ' ' => ' '&mut ' '|s| s.' '#[id(\"a\")]' '#[shared(a)]' '///a\x0a' '::<T>' 'r#' '.0.1' \
        'match ' 'let a: A;' ' in ' return 'Some(_)' '()' '{}' "'a" self '\xc3\xa9'
    ;;
tree_yaml)
    seed '^    (\{[^\n]*)' %s tests/cases/checks.txt
    seed '(.+)' %s '*/tree.yaml'
    seed '^```yaml\n(.*?)^```' %s docs/skills.md
    seed '"([{\w]+:(?:[^"\\]|\\.)*)"' %s tests/skill/{fuzz,trees}.rs jianmu/src/skill/tree/tests.rs
    words jianmu/src/skill/tree/parse.rs tests/cases/checks.rs
    quote "${yaml[@]}" '$n' '$list' '$extra' '$a.f' '$$' '{{a}}' 5ms 'fetch: {url: a}' 'ask: {prompt: a}'
    ;;
esac >"$work/words"
quote "${numbers[@]}" >>"$work/words"

# libFuzzer's own limit counts wall time, of which a busy machine gives it only a share.
"target/$host/debug/$target" "$work"/{corpus,seeds} -dict="$work/words" -max_len=8192 -timeout=5 \
    -rss_limit_mb=2048 -artifact_prefix="$work/findings/" -print_final_stats=1 "$@" &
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
