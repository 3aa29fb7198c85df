model_table = declare_dependency(
  link_with: static_library(
    'model_table',
    ['model/model_table.c', 'model/module_kinds.c'],
    dependencies: common,
    kwargs: internal_library,
  ),
  dependencies: common,
)

# The engine needs only the table. The rest reads files, and needs libraries for that.
if get_option('engine_only')
  subdir_done()
endif

loader_dependencies = [model_table, plumbing, dependency('liburing', include_type: 'system')]

loader = declare_dependency(
  link_with: static_library(
    'loader',
    [
      'adapter/adapter_config.c',
      'adapter/adapter_digest.c',
      'adapter/adapter_files.c',
      'adapter/adapter_keys.c',
      'adapter/adapter_survey.c',
      'adapter/adapter_targets.c',
      'adapter/adapter_tensors.c',
      'adapter/expert_factors.c',
      'adapter/expert_stack.c',
      'adapter/invocation.c',
      'adapter/split_qkv.c',
    'adapter/target_matching.c',
    'adapter/unsloth_layout.c',
      'files/adapter_roots.c',
      'files/file.c',
      'files/file_changes.c',
      'files/hub.c',
      'files/json_file.c',
      'files/path_expansion.c',
      'files/reader.c',
      'files/safetensors.c',
      'files/shards.c',
      'files/text_files.c',
      'heads/classifier_settings.c',
      'heads/embedding_settings.c',
      'model/attention_config.c',
      'model/config_fields.c',
      'model/delta_net_config.c',
    'model/family.c',
      'model/mixture_config.c',
      'model/model_config.c',
      'model/model_digest.c',
      'model/model_files.c',
      'model/model_heads.c',
      'model/model_name.c',
      'model/model_tensors.c',
      'model/module_names.c',
      'model/rope.c',
      'model/scale_config.c',
      'model/tensor_source.c',
      'quantized/packed.c',
      'quantized/packed_rows.c',
      'quantized/quantization.c',
    ],
    dependencies: loader_dependencies,
    kwargs: internal_library,
  ),
  dependencies: loader_dependencies,
)
