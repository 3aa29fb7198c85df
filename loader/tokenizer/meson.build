tokenizer_sources = files(
  'added_tokens.c',
  'bpe_encode.c',
  'bpe_parse.c',
  'byte_level.c',
  'decoding.c',
  'nfc.c',
  'normalizer.c',
  'pretokenizer.c',
  'stages.c',
  'template.c',
  'tokenizer.c',
)
