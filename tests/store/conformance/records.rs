//! The records that runs and processes share.

use super::*;

pub fn swap(key: &str, expected: Option<&str>, new: Option<&str>) -> Swap {
    Swap::new(key, expected.map(Vec::from), new.map(Vec::from))
}

/// Each record as `key=value`.
pub async fn records(store: &impl Store, prefix: &str) -> Vec<String> {
    let records = store.records(prefix).await.unwrap().into_iter();
    records.map(|(key, value)| format!("{key}={}", String::from_utf8(value).unwrap())).collect()
}

pub async fn records_are_found_by_any_prefix_in_the_order_of_their_keys(site: impl Site) {
    let mut keys = [
        "a/b",
        "a",
        "A",
        "ab",
        "a/",
        "a0",
        "a%",
        "a_",
        "a*",
        "a\0",
        "a\0b",
        "a\u{10ffff}z",
        "it's \"so\"; --",
        "建木 🌳",
        "建",
        "\\",
        "1",
        "01",
        "",
    ];
    // A value is bytes, and need not be text.
    let record = |key: &str| (key.to_owned(), [key.as_bytes(), &[0, 0xff]].concat());
    let swaps = keys.map(|key| Swap::new(key, None, Some(record(key).1)));
    assert!(site.open().await.swap_records(swaps.into()).await.unwrap());
    keys.sort();
    let store = site.open().await;
    for prefix in keys.into_iter().chain(["%", "_", "it", "a/bc"]) {
        let expected = keys.into_iter().filter(|key| key.starts_with(prefix)).map(record);
        assert_eq!(store.records(prefix).await.unwrap(), Vec::from_iter(expected), "{prefix:?}");
    }
    assert_eq!(store.runs().await.unwrap(), []);
}

pub async fn records_are_swapped_all_or_not_at_all(site: impl Site) {
    let store = site.open().await;
    let first =
        vec![swap("a", None, Some("1")), swap("b", None, Some("2")), swap("e", None, Some(""))];
    assert!(store.swap_records(first).await.unwrap() && store.swap_records(vec![]).await.unwrap());
    let with = |last| {
        vec![
            swap("a", Some("1"), Some("3")),
            swap("b", Some("2"), None),
            swap("c", None, Some("4")),
            last,
        ]
    };
    // An empty record is not the same as none.
    for (key, expected) in [("e", None), ("e", Some("x")), ("absent", Some(""))] {
        assert!(!store.swap_records(with(swap(key, expected, Some("5")))).await.unwrap());
        assert_eq!(records(&store, "").await, ["a=1", "b=2", "e="]);
    }
    assert!(store.swap_records(with(swap("absent", None, None))).await.unwrap());
    assert_eq!(records(&site.open().await, "").await, ["a=3", "c=4", "e="]);
}

pub async fn concurrent_swaps_lose_no_increment(site: impl Site) {
    let count = async |store: Arc<dyn Store>| {
        let mut added = 0;
        while added < 25 {
            let old = store.records("count").await.unwrap().pop().map(|(_, value)| value);
            let new = vec![old.as_ref().map_or(0, |value| value[0]) + 1];
            // Lets the others read the same value.
            tokio::task::yield_now().await;
            let swap = Swap::new("count", old, Some(new));
            added += u32::from(store.swap_records(vec![swap]).await.unwrap());
        }
    };
    let (here, there) = (site.open().await, site.open().await);
    tokio::join!(count(here.clone()), count(here.clone()), count(there.clone()), count(there));
    assert_eq!(here.records("").await.unwrap(), [("count".to_owned(), vec![100])]);
}
