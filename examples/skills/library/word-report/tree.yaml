version: 1
sequence:
  - split_words: {text: $text}
    to: list
  - parallel:
      - count: {items: $list}
        to: words
      - most_frequent: {items: $list, top: $top}
        to: frequent
