match_sources = files(
  'candidates.c',
  'characters.c',
  'checks.c',
  'constraint.c',
  'frame.c',
  'guide.c',
  'levels.c',
  'masks.c',
  'matcher.c',
  'slice.c',
  'strings.c',
  'token_trie.c',
)
