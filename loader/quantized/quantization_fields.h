/*
 * The fields that each library writes into "quantization_config". quantization.c reads some. The
 * others tell how the weights were found, which kernel to use, or what the tensors show anyway,
 * such as which modules were left out. A field that is in no list is refused.
 */
#pragma once

#define FIELDS_OF_EVERY_METHOD                                                             \
    "quant_method provider producer dequantize modules_to_convert modules_to_not_convert " \
    "ignored_layers ignore exclude_modules packed_modules_mapping "

/* GPTQModel and AutoGPTQ. */
#define GPTQMODEL_FIELDS                                                                     \
    "method bits group_size sym desc_act format checkpoint_format is_marlin_format dynamic " \
    "adapter rotation lm_head pack_dtype pack_impl meta static_groups true_sequential "      \
    "damp_percent damp_auto_increment act_group_aware hyb_act mse parallel_packing device "  \
    "model_name_or_path model_file_base_name activation "

#define AUTOAWQ_FIELDS "version zero_point w_bit q_group_size "

/* transformers' GPTQConfig and AwqConfig, of versions 4 and 5. */
#define TRANSFORMERS_FIELDS                                                                   \
    "backend batch_size block_name_to_quantize cache_block_outputs dataset max_input_length " \
    "model_seqlen module_name_preceding_first_block modules_in_block_to_quantize "            \
    "pad_token_id tokenizer use_cuda_fp16 use_exllama disable_exllama exllama_config "        \
    "do_fuse fuse_max_seq_len modules_to_fuse "

/* AutoRound exports to the other libraries' layouts, and adds the settings of its own search. */
#define AUTOROUND_FIELDS                                                                        \
    "autoround_version data_type act_bits act_data_type act_group_size act_sym act_dynamic "    \
    "amp enable_minmax_tuning enable_norm_bias_tuning enable_quanted_input "                    \
    "gradient_accumulate_steps iters lr minmax_lr low_gpu_mem_usage nsamples n_samples seqlen " \
    "train_bs scale_dtype quant_block_list to_quant_block_names regex_config extra_config "     \
    "supported_types super_bits super_group_size static_attention_dtype static_kv_dtype "       \
    "static_attention_granularity static_kv_granularity model_free packing_format "

/* Those libraries have one config class for GPTQ and AWQ, or derive one from the other. */
#define GPTQ_AND_AWQ_FIELDS \
    FIELDS_OF_EVERY_METHOD GPTQMODEL_FIELDS TRANSFORMERS_FIELDS AUTOROUND_FIELDS AUTOAWQ_FIELDS

#define FP8_FIELDS                                                                            \
    FIELDS_OF_EVERY_METHOD GPTQMODEL_FIELDS TRANSFORMERS_FIELDS AUTOROUND_FIELDS              \
        "fmt weight_block_size weight_scale_method weight_scale_semantics activation_scheme " \
        "scale_fmt expert_dtype kv_cache_scheme is_checkpoint_fp8_serialized"

#define COMPRESSED_TENSORS_FIELDS                                                           \
    FIELDS_OF_EVERY_METHOD "config_groups format kv_cache_scheme sparsity_config "          \
                           "transform_config quantization_status global_compression_ratio " \
                           "version run_compressed use_optimized_inference "                \
                           "attention_input_activations"

/* The fields of an entry in compressed-tensors' "config_groups", and of that entry's "weights". */
#define CONFIG_GROUP_FIELDS "targets format weights input_activations output_activations"
#define WEIGHTS_FIELDS                                                                       \
    "type num_bits symmetric strategy group_size block_structure dynamic actorder observer " \
    "observer_kwargs scale_dtype zp_dtype"

/* ModelOpt's "config_groups" only spell out what "quant_algo" says. */
#define MODELOPT_FIELDS                                                         \
    FIELDS_OF_EVERY_METHOD "quant_algo quant_library config_groups group_size " \
                           "kv_cache_scheme kv_cache_quant_algo"

#define MXFP4_FIELDS FIELDS_OF_EVERY_METHOD
