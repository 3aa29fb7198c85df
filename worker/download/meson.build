download_sources = files(
  'blob.c',
  'download.c',
  'endpoint.c',
  'environment.c',
  'snapshot.c',
)
