#include "trainer/flag_table.h"

namespace lockstep::trainer {
namespace {

constexpr int kWithLabels = kTrain | kEval;
constexpr int kWithData = kWithLabels | kPredict;
constexpr int kRunning = kWithData | kGenerate;
constexpr int kAll = kRunning | kExport;

Flag Choice(Flag flag, std::vector<std::string_view> choices) {
  flag.choices = std::move(choices);
  return flag;
}

Flag List(Flag flag) {
  flag.takes_list = true;
  return flag;
}

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define FIELD(name) #name, &Options::name

std::vector<FlagGroup> MakeGroups() {
  return {
      {"model",
       {{FIELD(model_name_or_path), kAll, "A folder or hub name, with weights"},
        {FIELD(config_name), kTrain, "A folder, hub name or config.json, for fresh weights"},
        {FIELD(tokenizer_name), kAll, "A folder, hub name or `bytes`; the model's own if unset"},
        {FIELD(program), kRunning, "A folder that `compile` wrote, to run as it is"}}},
      {"task",
       {Choice({FIELD(task), kWithData | kExport, "What to train for; follows the model if unset"},
               {"causal_lm", "masked_lm", "ernie_pretrain", "classification", "regression",
                "seq2seq"}),
        {FIELD(task_name), kWithData,
         "A GLUE task: cola, sst2, mrpc, stsb, qqp, mnli, qnli or rte"},
        {FIELD(data_dir), kWithData, "The GLUE task's folder"}}},
      {"data",
       {{FIELD(train_file), kTrain, "A file or a glob"},
        {FIELD(validation_file), kWithLabels, "A file or a glob"},
        {FIELD(test_file), kPredict, "A file or a glob"},
        {FIELD(text_column), kWithData, "The column that holds the text"},
        {FIELD(text_pair_column), kWithData, "The column that holds a second text"},
        {FIELD(label_column), kWithLabels, "The column that holds the class or score"},
        {FIELD(target_column), kWithLabels, "The column that holds a seq2seq target"},
        {FIELD(source_prefix), kAll, "Goes before each seq2seq source"},
        {FIELD(max_target_length), kWithData, "In tokens; 128 if unset", 2},
        {FIELD(max_seq_length), kWithData | kExport, "In tokens; 512 or the model's limit if unset",
         2},
        {FIELD(cache_dir), kWithData, "For tokenized data; ~/.cache/lockstep/data if unset"},
        {FIELD(shuffle), kTrain, "A new order each epoch"},
        {FIELD(dataloader_drop_last), kTrain, "Leave out an epoch's last step if it is short"},
        {FIELD(max_train_samples), kTrain, "Use only the first so many", 1},
        {FIELD(max_eval_samples), kWithLabels, "Use only the first so many", 1}}},
      {"batch",
       {{FIELD(per_device_train_batch_size), kTrain, "The micro-batch", 1},
        {FIELD(per_device_eval_batch_size), kWithData, "The batch outside training", 1},
        {FIELD(gradient_accumulation_steps), kTrain, "Micro-batches in a step, on each rank", 1},
        {FIELD(global_batch_size), kTrain, "Samples in a step, in place of the above", 1}}},
      {"length",
       {{FIELD(num_train_epochs), kTrain, "May have a fraction", 1e-9},
        {FIELD(max_steps), kTrain, "In place of the epochs", -1},
        {FIELD(seed), kAll, "For weights, order, dropout and sampling", 0, 0x1p63}}},
      {"optimizer",
       {Choice({FIELD(optim), kTrain, "The optimizer"},
               {"adamw", "sgd", "adamw_torch", "adamw_torch_fused"}),
        {FIELD(learning_rate), kTrain, "At its peak"},
        {FIELD(weight_decay), kTrain, "Not on biases or norm weights"},
        {FIELD(adam_beta1), kTrain, "Decay of the mean gradient", 0, 1},
        {FIELD(adam_beta2), kTrain, "Decay of the mean square", 0, 1},
        {FIELD(adam_epsilon), kTrain, "Added to the divisor", 1e-37},
        {FIELD(max_grad_norm), kTrain, "Clip to this global norm; 0 is off"},
        Choice({FIELD(lr_scheduler_type), kTrain, "How the learning rate changes"},
               {"linear", "cosine", "polynomial", "constant", "constant_with_warmup"}),
        {FIELD(warmup_steps), kTrain, "Steps over which the learning rate rises"},
        {FIELD(warmup_ratio), kTrain, "The same, as a share of all steps", 0, 1}}},
      {"runtime",
       {Choice({FIELD(mode), kRunning, "Both give the same bits"}, {"static", "eager"}),
        Choice({FIELD(device), kAll, "`gpu` is another name for cuda"}, {"cpu", "cuda", "gpu"}),
        {FIELD(threads), kAll, "For each rank; its share of the cores if unset", 1, 1024},
        {FIELD(isa), kAll, "avx512, avx2 or sse2; the machine's best if unset"},
        Choice({FIELD(gradient_sum), kTrain, "In integers, or in fp32"}, {"exact", "fast"}),
        {FIELD(profile), kTrain, "Prints the time of each op, over the steps after the first"},
        {FIELD(trace_file), kRunning, "A timeline of all ranks, for Perfetto"},
        {FIELD(dump_passes), kAll, "A folder for each program's text after each pass"}}},
      {"precision",
       {{FIELD(fp16), kAll, "Mixed precision in fp16, with a dynamic loss scale"},
        {FIELD(bf16), kAll, "Mixed precision in bf16"},
        Choice({FIELD(fp16_opt_level), kAll, "O2 also reads weights in 16 bits; for bf16 too"},
               {"O1", "O2"}),
        {FIELD(scale_loss), kTrain, "The first loss scale", 0x1p-10, 0x1p126},
        List({FIELD(amp_custom_white_list), kAll, "More ops to run in 16 bits"}),
        List({FIELD(amp_custom_black_list), kAll, "More ops to run in fp32"})}},
      {"memory",
       {{FIELD(recompute), kTrain, "Compute each block's activations again for backward"},
        {FIELD(memory_budget), kTrain, "For each rank, as in 16GiB; the machine's memory if unset"},
        {FIELD(optimize_cast), kRunning, "Keep a 16-bit copy of each weight, as O2 always does"},
        {FIELD(optimize_offload), kTrain,
         "Keep moments and master weights in a file, or off the GPU"},
        {FIELD(offload_dir), kTrain, "For that file; --output_dir if unset"},
        List({FIELD(sharding), kTrain, "stage1, stage2 or stage3, and optionally `offload`"}),
        {FIELD(sharding_parallel_degree), kTrain, "Ranks that share one state; all if unset", -1}}},
      {"processes",
       {{FIELD(nproc), kRunning, "Start so many ranks on this host; not needed under mpirun", 1,
         1 << 16},
        {FIELD(tensor_parallel_degree), kRunning, "Ranks that divide each layer", 1, 1 << 15},
        {FIELD(pipeline_parallel_degree), kRunning,
         "Ranks that divide the layers; static mode only", 1, 1 << 15},
        Choice({FIELD(pipeline_schedule), kTrain, "The order of a pipeline's jobs"},
               {"1F1B", "FThenB", "VPP", "ZBH1"}),
        {FIELD(virtual_pp_degree), kTrain, "Stages on each rank; 2 under VPP if unset", 1, 1024},
        List({FIELD(pipeline_split), kRunning,
              "The modules that later stages begin with; by cost if unset"}),
        {FIELD(ddp_timeout), kRunning, "Seconds that a rank waits for another", 1e-3},
        {FIELD(max_restarts), kTrain,
         "Start a failed job again from its last checkpoint, so many times"}}},
      {"output",
       {{FIELD(output_dir), kTrain | kExport, "For the model and the metrics, or for the program"},
        {FIELD(overwrite_output_dir), kTrain | kExport, "Replace what an earlier run left there"},
        {FIELD(logging_steps), kTrain, "Log every so many steps", 1},
        {FIELD(eval_steps), kTrain, "Evaluate every so many steps; each epoch if unset", 1},
        Choice({FIELD(eval_strategy), kTrain, "`no` evaluates only at the end"},
               {"no", "steps", "epoch"}),
        {FIELD(predict_with_generate), kWithLabels, "Also score a seq2seq model's generated text"},
        {FIELD(save_steps), kTrain, "Save a checkpoint every so many steps", 1},
        Choice({FIELD(save_strategy), kTrain, "When to save checkpoints"},
               {"no", "steps", "epoch"}),
        {FIELD(save_total_limit), kTrain, "Keep only so many; the newest and best always stay", 1},
        {FIELD(load_best_model_at_end), kTrain, "Save the best evaluated weights as the model"},
        {FIELD(metric_for_best_model), kTrain, "What makes one best; the loss if unset"},
        {FIELD(greater_is_better), kTrain, "If unset, true but for a loss or an error"},
        {FIELD(resume_from_checkpoint), kTrain, "A checkpoint's folder, or `latest`"},
        {FIELD(output_file), kPredict, "For the predictions; standard output if unset"},
        {FIELD(do_train), kTrain, "For other trainers' scripts; must be true"},
        {FIELD(do_eval), kWithLabels, "For other trainers' scripts; needs a validation file"}}},
      {"generation",
       {{FIELD(prompt), kGenerate, "The text to continue"},
        {FIELD(max_new_tokens), kGenerate | kPredict, "Stop after so many", 1},
        {FIELD(temperature), kGenerate, "Sample at this temperature; 0 is greedy"},
        {FIELD(top_k), kGenerate, "Sample among the likeliest so many; 0 is all"},
        {FIELD(top_p), kGenerate, "Sample among the likeliest that have this share", 1e-9, 1}}},
      {"compile",
       {Choice({"for", &Options::purpose, kCompile, "Training takes all flags of `train`"},
               {"inference", "training"})}},
      {"plan",
       {{FIELD(json), kPlan, "Print JSON. With --memory_budget, it lists the layouts that fit"}}},
      {"inspect",
       {{FIELD(path), kInspect, "A program, checkpoint or model; the flag's name may be left out"},
        Choice({FIELD(format), kInspect, "For a program; `dot` is Graphviz"},
               {"text", "dot", "graphviz"}),
        {FIELD(function), kInspect, "Of a program's functions, only this one"},
        {FIELD(rank), kInspect, "Whose program to print"}}},
  };
}

#undef FIELD

}  // namespace

const std::vector<FlagGroup>& FlagGroups() {
  static const auto* const groups = new std::vector(MakeGroups());
  return *groups;
}

std::string_view CanonicalFlagName(std::string_view name) {
  constexpr std::pair<std::string_view, std::string_view> kAliases[] = {
      {"evaluation_strategy", "eval_strategy"}, {"block_size", "max_seq_length"},
      {"max_source_length", "max_seq_length"},  {"tokenizer_name_or_path", "tokenizer_name"},
      {"gradient_checkpointing", "recompute"},  {"use_recompute", "recompute"}};
  for (const auto& [alias, canonical] : kAliases) {
    if (name == alias) return canonical;
  }
  return name;
}

}  // namespace lockstep::trainer
