//! Runs the Rust blocks of the pages in this folder as doctests.

/// The same for the released commit's pages, where `JIANMU_RELEASED_MANUAL` names a copy of this file among them.
#[cfg(all(doctest, has_released_manual))]
mod released {
    include!(env!("JIANMU_RELEASED_MANUAL"));
}

#[cfg(doctest)]
#[doc = include_str!("language.md")]
struct Language;

#[cfg(doctest)]
#[doc = include_str!("from-py-trees.md")]
struct FromPyTrees;

#[cfg(doctest)]
#[doc = include_str!("conversations.md")]
struct Conversations;

#[cfg(doctest)]
#[doc = include_str!("serving.md")]
struct Serving;

#[cfg(doctest)]
#[doc = include_str!("models.md")]
struct Models;

#[cfg(doctest)]
#[doc = include_str!("tools.md")]
struct Tools;

#[cfg(doctest)]
#[doc = include_str!("mcp.md")]
struct Mcp;

#[cfg(doctest)]
#[doc = include_str!("effects.md")]
struct Effects;

#[cfg(doctest)]
#[doc = include_str!("durability.md")]
struct Durability;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("agents.md")]
struct Agents;

#[cfg(doctest)]
#[doc = include_str!("skills.md")]
struct Skills;

#[cfg(doctest)]
#[doc = include_str!("swarm.md")]
struct Swarm;

#[cfg(doctest)]
#[doc = include_str!("scaling.md")]
struct Scaling;

#[cfg(doctest)]
#[doc = include_str!("observing.md")]
struct Observing;

#[cfg(doctest)]
#[doc = include_str!("tutorial.md")]
struct Tutorial;

#[cfg(doctest)]
#[doc = include_str!("from-langgraph.md")]
struct FromLangGraph;

#[cfg(doctest)]
#[doc = include_str!("testing.md")]
struct Testing;

#[cfg(doctest)]
#[doc = include_str!("signals.md")]
struct Signals;

#[cfg(doctest)]
#[doc = include_str!("deploying.md")]
struct Deploying;

#[cfg(doctest)]
#[doc = include_str!("recovery.md")]
struct Recovery;
