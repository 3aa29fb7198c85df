match_sources = files(
  'byte_matcher.c',
  'candidates.c',
  'characters.c',
  'checks.c',
  'constraint.c',
  'frame.c',
  'levels.c',
  'masks.c',
  'slice.c',
  'strings.c',
  'token_matcher.c',
  'token_trie.c',
)
