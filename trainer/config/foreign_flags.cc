#include "trainer/config/foreign_flags.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "trainer/config/flag_table.h"

namespace lockstep::trainer {
namespace {

constexpr ForeignFlag kForeignFlags[] = {
    // The data.
    {"dataset_name dataset_name_or_path dataset datasets", "",
     "data sets are not downloaded; save the rows in a file, and give --train_file, "
     "--validation_file or --validation_split_percentage, and --task"},
    {"dataset_config dataset_config_name dataset_train_split dataset_test_split "
     "train_split_name validation_split_name test_split_name remove_splits",
     "", "each split is a file: --train_file, --validation_file and --test_file; remove it"},
    {"train_path dev_path test_path label_path", "",
     "give --train_file, --validation_file and --test_file, with --task=classification "
     "--column_names=text,label; the classes come from the rows"},
    {"test_split_size", "", "give --validation_split_percentage"},
    {"text_column_names text_column_name", "",
     "name one column with --text_column, and a second with --text_pair_column; join any more "
     "in the file"},
    {"text_column_delimiter", "",
     "columns are not joined; join them in the file, or give --text_pair_column"},
    {"remove_columns remove_unused_columns label_names length_column_name", "*",
     "a task reads only its own columns"},
    {"preprocessing_num_workers dataset_num_proc dataset_batch_size overwrite_cache streaming "
     "dataset_streaming lazy lazy_data_processing distributed_dataloader use_fast_tokenizer "
     "dataloader_num_workers dataloader_pin_memory dataloader_persistent_workers "
     "dataloader_prefetch_factor dataloader_multiprocessing_context dataloader_in_order",
     "*", "rows are tokenized once, into a cache that follows the files' contents"},
    {"pad_to_max_length pad_to_multiple_of padding_free dynamic_max_length flash_mask", "*",
     "batches have no padding"},
    {"group_by_length sortish_sampler", kOffValues,
     "batches have no padding, so their rows are drawn at random; remove it"},
    {"train_sampling_strategy", "random",
     "rows are drawn at random, or in order with --shuffle=false"},
    {"shuffle_train_dataset shuffle_dataset", "true",
     "rows are shuffled each epoch, unless --shuffle=false"},
    {"data_seed shuffle_seed", "none", "--seed also orders the rows"},
    {"zero_padding greedy_zero_padding", kOffValues, "give --packing"},
    {"packing_strategy", "bfd", "--packing keeps rows whole"},
    {"eval_packing", "*", "packing would not change an evaluation"},
    {"truncation_mode", "keep_start", "a row that is too long keeps its start"},
    {"keep_linebreaks ignore_pad_token_for_loss", "true",
     "line ends are kept, and padding never counts"},
    {"label_all_tokens", kOffValues, "only a word's first token has its tag"},
    {"max_predict_samples max_evaluate_steps", "none -1",
     "give --max_eval_samples for validation, and a shorter --test_file for predictions"},
    {"src_length", "", "--max_seq_length limits a whole row"},
    {"chat_template", "", "give --chat_template_path"},
    {"eos_token pad_token pad_token_id do_lower_case", "",
     "the special tokens and the case are those of the tokenizer's files; remove it, or give "
     "--tokenizer_name"},
    {"dataset_kwargs model_init_kwargs", "none {}",
     "give each setting as a flag, or in config.json"},
    {"autoregressive use_pose_convert skip_data_intervals ignore_data_skip", kOffValues,
     "every row is used as it is, and a resume goes on from the next one"},
    {"doc_stride n_best_size max_query_length max_answer_length null_score_diff_threshold", "*",
     "it is for question answering, which is none of the tasks"},

    // The model, and how it computes.
    {"model_type config_overrides hidden_dropout_prob attention_probs_dropout_prob "
     "rope_scaling_factor resize_position_embeddings use_long_sequence_strategies "
     "strategy_type strategy_name",
     kOffValues, "set it in a config.json: the model's own, or one for --config_name"},
    {"continue_training", "true",
     "--model_name_or_path loads weights, and --config_name makes fresh ones"},
    {"config", "", "write the flags one to a line, and give --flagfile"},
    {"model_revision", "main",
     "the hub's main branch is read; download any other, and give its folder"},
    {"token use_auth_token hub_token", kOffValues, "the hub's token comes from HF_TOKEN"},
    {"trust_remote_code", "*", "a model's own code is never run"},
    {"ignore_mismatched_sizes", "*", "a head of another size is always replaced, with a note"},
    {"dtype torch_dtype", "auto float32 none",
     "trained weights are fp32; give --bf16 or --fp16 for mixed precision"},
    {"bf16_full_eval fp16_full_eval", kOffValues,
     "evaluation has the precision of training; give --bf16 or --fp16"},
    {"amp_master_grad half_precision_backend fp16_backend", "*",
     "there is one way to mix precisions, and it sums gradients in at least fp32"},
    {"attn_implementation use_liger_kernel liger_kernel_config use_flash_attention "
     "use_fast_layer_norm fuse_attention_qkv fuse_attention_ffn use_fused_rms_norm "
     "use_fused_rope use_fused_linear use_fused_dropout_add use_fused_linear_cross_entropy "
     "use_cache use_quick_lora flatten_param_grads release_grads torch_empty_cache_steps "
     "tensor_parallel_output",
     "*", "there is one set of kernels"},
    {"torch_compile torch_compile_backend torch_compile_mode torchdynamo jit_mode_eval "
     "to_static",
     "*", "programs are compiled unless --mode=eager, with the same bits"},
    {"full_determinism", "*", "every run is deterministic"},
    {"gradient_checkpointing_kwargs activation_checkpointing_kwargs recompute_granularity "
     "recompute_use_reentrant refined_recompute no_recompute_layers pp_recompute_interval",
     "*", "--recompute takes whole blocks, and changes no bit"},
    {"activation_offloading offload_recompute_inputs", kOffValues,
     "activations stay in memory; give --recompute"},
    {"auto_find_batch_size", kOffValues,
     "the batch size changes the result; `lockstep plan` says what fits"},
    {"use_cpu no_cuda", kOffValues, "the device is the CPU, unless --device=cuda"},
    {"use_mps_device tpu_num_cores tpu_metrics_debug", kOffValues, "--device is cpu or cuda"},

    // Adapters.
    {"lora_task_type", "*", "it follows from --task"},
    {"lora_path", "none", "give the adapter's folder as --model_name_or_path"},
    {"use_dora lora_target_parameters lora_plus_scale pissa lora_use_mixer use_mora vera "
     "vera_rank lokr lokr_path lokr_dim prefix_tuning prefix_path num_prefix_tokens reft",
     kOffValues, "the only kind of adapter is plain LoRA; give --use_peft"},
    {"bnb_4bit_quant_type bnb_4bit_quant_storage use_bnb_nested_quant weight_quantize_algo "
     "weight_blocksize weight_double_quant weight_double_quant_block_size",
     "nf4 uint8 false none", "--load_in_4bit is NF4, with plain scales"},

    // The loss and the optimizer.
    {"do_regression", kOffValues, "--task is classification or regression"},
    {"loss_type", "sigmoid nll chunked_nll",
     "--task=dpo has the sigmoid loss, and other tasks their usual one"},
    {"f_alpha_divergence_coef discopop_tau ref_model_mixup_alpha ref_model_sync_steps", "*",
     "it tunes a variant of DPO that is off"},
    {"label_smoothing loss_weights ld_alpha use_weighting sync_ref_model", kOffValues,
     "--task=dpo has the plain loss and a fixed reference; for other tasks, give "
     "--label_smoothing_factor"},
    {"f_divergence_type", "reverse_kl", "--task=dpo has the plain loss"},
    {"disable_dropout", "true", "--task=dpo has dropout off"},
    {"precompute_ref_log_probs precompute_ref_batch_size", "*",
     "--task=dpo always scores the reference first"},
    {"average_tokens_across_devices", "true", "a loss is the mean over all of a step's labels"},
    {"neftune neftune_noise_alpha use_ssa ssa_group_size_ratio router_aux_loss_coef past_index",
     "none false 0 0.0 -1", "the model is trained as its config.json describes it; remove it"},
    {"adafactor optim_args optim_target_modules", kOffValues, "--optim is adamw or sgd"},
    {"num_cycles lr_end power decay_steps", "none",
     "the schedules have their usual shapes; for another end, give "
     "--lr_scheduler_type=warmup_stable_decay and --lr_scheduler_kwargs"},

    // Evaluation.
    {"metric_name return_entity_level_metrics prediction_loss_only include_for_metrics "
     "include_inputs_for_metrics batch_eval_metrics eval_accumulation_steps "
     "eval_do_concat_batches eval_use_gather_object use_legacy_prediction_loop",
     "*", "every evaluation gives all of the task's metrics"},
    {"eval_on_start eval_delay minimum_eval_times", kOffValues,
     "evaluations follow --eval_steps; `lockstep eval` scores the model before training"},
    {"early_stopping", kOffValues,
     "in training, give only --early_stopping_patience; for beams, set it in "
     "generation_config.json and give --use_generation_config"},
    {"do_sample", "", "--temperature=1 samples, and the default is greedy"},
    {"generation_max_length val_max_target_length", "none",
     "--max_target_length also limits generated text"},
    {"generation_config forced_bos_token lang", "none",
     "generation begins with T5's start token; see --use_generation_config, and name the language "
     "in --source_prefix"},
    {"save_generation_output bad_case_path", kOffValues,
     "give --do_predict and --test_file, whose answers stand beside the rows"},

    // Logs and saves.
    {"report_to", "none tensorboard []",
     "metrics go to metrics.jsonl and TensorBoard's runs/ in --output_dir, and nowhere else"},
    {"logging_strategy", "steps", "a line is logged every --logging_steps"},
    {"logging_dir run_name project logging_first_step logging_nan_inf_filter log_level "
     "log_level_replica log_on_each_node disable_tqdm skip_memory_metrics "
     "include_num_input_tokens_seen include_tokens_per_second count_trained_tokens "
     "skip_profile_timer metrics_output_path output_signal_dir",
     "*", "the log is always metrics.jsonl and runs/ in --output_dir"},
    {"wandb_api_key wandb_http_proxy trackio_space_id trackio_bucket_id "
     "trackio_static_space_id ray_scope",
     kOffValues, "nothing is sent anywhere; remove it"},
    {"debug benchmark autotuner_benchmark", kOffValues, "give --profile or --trace_file"},
    {"hub_strategy", "*", "nothing is uploaded"},
    {"push_to_hub hub_model_id hub_private_repo hub_always_push hub_revision "
     "push_to_hub_model_id push_to_hub_organization push_to_hub_token from_aistudio "
     "save_to_aistudio aistudio_repo_id aistudio_repo_private aistudio_repo_license "
     "aistudio_token",
     kOffValues, "nothing is uploaded; remove it, and upload --output_dir afterwards"},
    {"save_safetensors save_only_model save_on_each_node enable_jit_checkpoint "
     "restore_callback_states_from_checkpoint unified_checkpoint unified_checkpoint_config "
     "save_sharded_model load_sharded_model use_async_save ordered_save_group_size "
     "force_reshard_pp ignore_save_lr_and_optim "
     "save_sharding_stage1_model_include_freeze_params "
     "auto_parallel_resume_form_hybrid_parallel",
     "*", "a checkpoint is always whole, in safetensors, and resumes in any layout"},
    {"ignore_load_lr_and_optim", kOffValues, "give the checkpoint as --model_name_or_path"},
    {"ckpt_quant_stage pdc_download_ckpt pdc_download_timeout", "o0 false none",
     "checkpoints are plain folders; remove it"},
    {"do_export export_model_dir do_compress", kOffValues,
     "remove it, and afterwards run `lockstep compile --for=inference`"},

    // Ranks.
    {"deepspeed fsdp fsdp_config fsdp_min_num_params fsdp_transformer_layer_cls_to_wrap",
     kOffValues, "give --nproc and --sharding=stage1, stage2 or stage3"},
    {"accelerator_config parallelism_config mp_parameters enable_auto_parallel", kOffValues,
     "give --nproc, --tensor_parallel_degree and --pipeline_parallel_degree"},
    {"local_rank tensor_parallel_rank ddp_backend ddp_find_unused_parameters ddp_bucket_cap_mb "
     "ddp_broadcast_buffers ddp_static_graph ignore_bias_buffers data_parallel_config "
     "tensor_parallel_config pipeline_parallel_config sharding_parallel_config "
     "sharding_parallel_mesh_dimension sharding_comm_buffer_size_MB hybrid_parallel_topo_order",
     "*", "ranks start with --nproc or mpirun, and how they communicate changes no bit"},
    {"sep_parallel_degree", "1 -1", "give --context_parallel_degree"},
    {"sequence_parallel", "*", "tensor ranks always divide the tokens between their layers"},
    {"sequence_parallel_config fuse_sequence_parallel_allreduce split_inputs_sequence_dim",
     "none false 1 -1", "how ranks divide a row changes no bit; remove it"},
    {"use_expert_parallel expert_tensor_parallel_degree expert_max_capacity expert_min_capacity",
     "none false 1 -1",
     "an expert lies whole on one rank and drops no token; give --expert_parallel_degree"},
};

}  // namespace

bool ForeignFlag::Accepts(std::string_view value) const {
  return harmless == "*" ||
         std::ranges::count(WordsIn(harmless),
                            value.empty() ? "none" : absl::AsciiStrToLower(value)) != 0;
}

const ForeignFlag* FindForeignFlag(std::string_view name) {
  for (const ForeignFlag& flag : kForeignFlags) {
    if (std::ranges::count(WordsIn(flag.names), name) != 0) return &flag;
  }
  return nullptr;
}

std::optional<std::pair<std::string, std::string>> Translated(std::string_view name,
                                                              const std::string& value) {
  if (name.starts_with("text_column_name") && FindForeignFlag(name) != nullptr &&
      !absl::StrContains(value, ','))
    return {{"text_column", value}};
  bool is_on = false;
  if (!absl::SimpleAtob(value, &is_on) || !is_on) return std::nullopt;
  if (name == "do_regression") return {{"task", "regression"}};
  if (name == "use_cpu" || name == "no_cuda") return {{"device", "cpu"}};
  return std::nullopt;
}

}  // namespace lockstep::trainer
