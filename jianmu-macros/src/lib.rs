//! The macros of jianmu.
