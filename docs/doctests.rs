//! Runs the Rust blocks of the pages in this folder as doctests.

/// The same for the released commit's pages, where `JIANMU_RELEASED_MANUAL` names a copy of this file among them.
#[cfg(all(doctest, has_released_manual))]
mod released {
    include!(env!("JIANMU_RELEASED_MANUAL"));
}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("from-py-trees.md")]
struct FromPyTrees;

#[cfg(doctest)]
#[doc = include_str!("recipes/chat-service.md")]
struct ChatService;

#[cfg(doctest)]
#[doc = include_str!("recipes/deploy.md")]
struct Deploy;

#[cfg(doctest)]
#[doc = include_str!("recipes/fan-out.md")]
struct FanOut;

#[cfg(doctest)]
#[doc = include_str!("recipes/game-character.md")]
struct GameCharacter;

#[cfg(doctest)]
#[doc = include_str!("recipes/payment.md")]
struct Payment;

#[cfg(doctest)]
#[doc = include_str!("recipes/production.md")]
struct Production;

#[cfg(doctest)]
#[doc = include_str!("recipes/testing.md")]
struct Testing;

#[cfg(doctest)]
#[doc = include_str!("reference/agents.md")]
struct Agents;

#[cfg(doctest)]
#[doc = include_str!("reference/built-in-tools.md")]
struct BuiltInTools;

#[cfg(doctest)]
#[doc = include_str!("reference/language.md")]
struct Language;

#[cfg(doctest)]
#[doc = include_str!("reference/mcp.md")]
struct Mcp;

#[cfg(doctest)]
#[doc = include_str!("reference/models.md")]
struct Models;

#[cfg(doctest)]
#[doc = include_str!("reference/observing.md")]
struct Observing;

#[cfg(doctest)]
#[doc = include_str!("reference/serving.md")]
struct Serving;

#[cfg(doctest)]
#[doc = include_str!("reference/skills.md")]
struct Skills;

#[cfg(doctest)]
#[doc = include_str!("reference/stores.md")]
struct Stores;

#[cfg(doctest)]
#[doc = include_str!("reference/swarms.md")]
struct Swarms;

#[cfg(doctest)]
#[doc = include_str!("from-python.md")]
struct FromPython;

#[cfg(doctest)]
#[doc = include_str!("tutorial.md")]
struct Tutorial;
