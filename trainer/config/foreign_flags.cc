#include "trainer/config/foreign_flags.h"

#include <algorithm>

#include "trainer/config/flag_table.h"

namespace lockstep::trainer {

std::string_view AdviceOnForeignFlag(std::string_view name) {
  static constexpr std::pair<std::string_view, std::string_view> kAdvice[] = {
      {"dataset_name dataset_config dataset_config_name dataset_train_split dataset_test_split",
       "data sets are not downloaded; save the rows in a file, and give --train_file"},
      {"padding_free pad_to_max_length pad_to_multiple_of group_by_length",
       "batches have no padding; remove it"},
      {"packing_strategy", "--packing always keeps rows whole; remove it"},
      {"eval_packing", "packing would not change an evaluation; remove it"},
      {"eos_token pad_token", "the special tokens are those of the tokenizer's files; remove it"},
      {"report_to logging_dir run_name",
       "metrics go to metrics.jsonl and TensorBoard's runs/ in --output_dir; remove it"},
      {"push_to_hub hub_model_id", "nothing is uploaded; remove it"},
      {"lora_task_type", "it follows from --task; remove it"},
      {"use_dora", "the only kind of adapter is LoRA"},
      {"loss_type", "--task=dpo has the sigmoid loss, and other tasks their usual one; remove it"},
      {"precompute_ref_log_probs", "--task=dpo always does so; remove it"},
      {"bnb_4bit_quant_type use_bnb_nested_quant",
       "--load_in_4bit is always NF4, with plain scales; remove it"},
      {"attn_implementation use_liger_kernel", "there is one set of kernels; remove it"},
      {"trust_remote_code", "a model's own code is never run; remove it"},
      {"remove_unused_columns no_remove_unused_columns dataset_num_proc dataloader_num_workers",
       "the data need no such setting; remove it"}};
  for (const auto& [names, advice] : kAdvice) {
    if (std::ranges::count(WordsIn(names), name) != 0) return advice;
  }
  return "";
}

}  // namespace lockstep::trainer
