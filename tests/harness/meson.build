# What needs no test framework, so that the GPU's check and benchmark can use it too.
rig_library = static_library(
  'rig',
  ['operation.c', 'random.c', 'random_model.c', 'rig.c'],
  dependencies: engine,
  kwargs: internal_library,
)
rig = declare_dependency(link_with: rig_library, dependencies: engine)

if not get_option('engine_only')
  reply_rig = declare_dependency(sources: files('reply_rig.c'), dependencies: constraints)
endif
