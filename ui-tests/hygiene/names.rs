//! Keys, ports and nodes that are named like keywords, forms, crates or generated variables.

use jianmu::prelude::*;

use super::ticked;

#[test]
fn raw_identifiers_are_keys_ports_and_nodes() {
    #[derive(State, Default)]
    struct Raw {
        r#type: u32,
        r#ref: Option<u32>,
        r#loop: u32,
    }

    #[node]
    fn r#move(r#type: u32, r#in: Option<u32>) -> u32 {
        r#type + r#in.unwrap_or(1)
    }

    #[subtree]
    fn r#try(r#ref: &u32) -> u32 {
        tree! { r#move(r#type: r#ref, r#in = 10_u32) -> return }
    }

    #[tool]
    fn r#use(r#type: u32, #[bind] r#in: u32) -> u32 {
        r#type + r#in
    }

    let tree = tree! { <Raw>
        sequence { r#move(r#type, r#in = None) -> r#ref, r#try(r#ref) -> r#loop }
    };
    assert_eq!(ticked(tree, Raw::default()).r#loop, 11);
    assert_eq!(tools![r#use(r#in = 1_u32)].specs()[0].name(), "use");
}

#[derive(State, Default)]
struct Words {
    state: u32,
    tick: u32,
    #[state(reset = "step")]
    scope: u32,
    future: u32,
    result: Option<u32>,
}

#[node]
async fn ask(state: &mut u32, future: u32) {
    *state += future + 1;
}

#[node]
fn log(tick: &mut u32) {
    *tick += 2;
}

#[node]
fn wait(scope: &mut u32) {
    *scope += 3;
}

#[node]
fn check(state: u32) -> bool {
    state == 1
}

#[node]
fn timeout(tick: u32, scope: u32) -> u32 {
    tick + scope
}

#[node]
async fn result(result: u32) -> u32 {
    result * 2
}

#[node]
async fn future(future: &mut u32) {
    *future += 1;
}

#[node]
fn tool(future: u32) -> bool {
    future == 11
}

#[tool]
fn binds(arguments: u32) -> u32 {
    arguments
}

#[test]
fn no_plain_word_is_reserved() {
    let tree = tree! { <Words>
        sequence {
            ask(&mut state, future),
            log(&mut tick),
            wait(&mut scope),
            check(state),
            timeout(tick, scope) -> result,
            result(result) -> future,
            future(&mut future),
            tool(future),
        }
    };
    assert_eq!(ticked(tree, Words::default()).result, Some(5));
    assert_eq!(tools![binds].specs()[0].name(), "binds");
}
