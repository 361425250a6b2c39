// Every flag of the `lockstep` program. A row declares the flag's field, and says all that the
// parser, the help, resumes, stored programs, saved models and the cache need to know of it:
//
//   FLAG(type, name, default, commands, effect on the result, help, optional members of Flag...)
//
// flag_table.h explains the effects, the traits and the other members. Zero or an empty string
// stands for a flag that has no default and was not given. HEADING begins a part of the help.
// DERIVED declares a field that follows from flags, and is none itself. The field of a flag that is
// named like a keyword ends in an underscore.
//
// flag_groups.h reads this file as structs, and flag_table.cc as a table.

// Where the model and its tokenizer come from.
GROUP(ModelFlags, model) {
  HEADING("model");
  FLAG(std::string, model_name_or_path, "", kAll | kTokenize | kExport, kIndirect,
       "A folder or hub name, with weights or an adapter", .traits = kNotStored | kInputModel);
  FLAG(std::string, base_model_name_or_path, "", kAll | kTokenize | kExport, kIndirect,
       "If the model is an adapter: its base, in place of the one that it names",
       .traits = kNotStored | kInputModel);
  FLAG(std::string, config_name, "", kTrain | kTokenize, kIndirect,
       "A folder, hub name or config.json, for fresh weights", .traits = kNotStored | kInputModel);
  FLAG(std::string, tokenizer_name, "", kAll | kTokenize | kExport, kIndirect,
       "A folder, hub name or `bytes`; the model's own if unset",
       .traits = kNotStored | kInputTokenizer, .aliases = "tokenizer_name_or_path");
  FLAG(std::string, chat_template_path, "", kWithData | kChat | kInference | kExport, kIndirect,
       "A Jinja file, or a folder or hub name with a template; the tokenizer's own if unset",
       .traits = kNotStored | kInputTokenizer);
  FLAG(std::string, program, "", kRunning, kSameResult,
       "A folder that `compile` wrote, to run as it is", .traits = kInputModel);
};

// LoRA, and how the frozen weights under it are held.
GROUP(AdapterFlags, adapter) {
  HEADING("adapters");
  FLAG(bool, use_peft, false, kTrain, kIndirect, "Train a LoRA adapter, and freeze the model",
       .traits = kFixedForTraining, .aliases = "lora");
  FLAG(int64_t, lora_r, 16, kTrain, kIndirect, "The adapter's rank", .traits = kFixedForTraining,
       .least = 1, .most = 1 << 16, .aliases = "lora_rank");
  FLAG(double, lora_alpha, 32, kTrain, kIndirect, "The adapter is scaled by this over its rank",
       .traits = kFixedForTraining, .least = 1e-9);
  FLAG(double, lora_dropout, 0.05, kTrain, kIndirect, "On the adapter's input",
       .traits = kFixedForTraining, .most = 1);
  FLAG(bool, use_rslora, false, kTrain, kIndirect, "Scale by alpha over the rank's square root",
       .traits = kFixedForTraining, .aliases = "rslora");
  FLAG(std::string, lora_target_modules, "", kTrain, kIndirect,
       "Layers' names, or all-linear; queries and values if unset",
       .traits = kList | kFixedForTraining);
  FLAG(std::string, lora_modules_to_save, "", kTrain, kIndirect,
       "Modules to train whole; a classifier's head always is",
       .traits = kList | kFixedForTraining);

  FLAG(bool, load_in_8bit, false, kAll, kChangesResult, "Hold the frozen linear layers in 8 bits",
       .traits = kFixed | kRemembered, .rival = "load_in_4bit");
  FLAG(bool, load_in_4bit, false, kAll, kChangesResult, "Hold the frozen linear layers in 4 bits",
       .traits = kFixed | kRemembered, .rival = "load_in_8bit");
};

// The task, and how files become its examples.
GROUP(DataFlags, data) {
  HEADING("task");
  FLAG(std::string, task, "", kWithData | kInference, kIndirect,
       "What to train for; follows the model if unset", .traits = kFixed | kRemembered,
       .choices =
           "causal_lm masked_lm ernie_pretrain classification regression reranking "
           "token_classification embedding seq2seq dpo");
  FLAG(double, beta, 0.1, kScoring, kChangesResult,
       "For dpo: higher keeps the model closer to its start", .traits = kFixedForTraining,
       .least = 1e-9, .tasks = "dpo");
  FLAG(double, label_smoothing_factor, 0, kScoring, kChangesResult,
       "This share of each label is spread over all classes", .traits = kFixedForTraining,
       .most = 1, .tasks = "causal_lm masked_lm classification token_classification seq2seq");
  FLAG(std::string, class_weights, "", kTrain, kChangesResult,
       "On the training loss: `balanced`, or as in spam=5,ham=1", .traits = kFixedForTraining,
       .tasks = "classification reranking token_classification");
  FLAG(double, mlm_probability, 0.15, kWithLabels, kChangesResult, "The share of tokens to mask",
       .least = 1e-9, .most = 1, .tasks = "masked_lm ernie_pretrain");
  FLAG(double, similarity_scale, 20, kScoring, kChangesResult,
       "For embedding: multiplies the cosines in the loss", .traits = kFixedForTraining,
       .least = 1e-9, .most = 1e4, .tasks = "embedding");
  FLAG(std::string, task_name, "", kWithData, kIndirect,
       "A GLUE task (cola, sst2, mrpc, stsb, qqp, mnli, qnli or rte), or ner, pos or chunk",
       .traits = kRemembered | kInCacheKey);
  FLAG(std::string, data_dir, "", kWithData, kIndirect, "The GLUE task's folder",
       .traits = kStoredAbsolute);

  HEADING("data");
  FLAG(std::string, train_file, "", kTrain | kTokenize, kIndirect, "A file or a glob",
       .traits = kStoredAbsolute | kInputFiles);
  FLAG(std::string, validation_file, "", kWithLabels, kIndirect, "A file or a glob",
       .traits = kStoredAbsolute | kInputFiles);
  FLAG(double, validation_split_percentage, 0, kTrain | kTokenize, kIndirect,
       "Hold out this much of --train_file for validation, of each class alike",
       .traits = kInCacheKey, .least = 1e-9, .most = 99);
  FLAG(std::string, test_file, "", kPredict | kTrain, kSameResult,
       "A file or a glob; for `predict`, standard input if unset",
       .traits = kNotStored | kInputFiles);
  FLAG(std::string, encoding, "", kWithData, kIndirect,
       "Of files with no byte-order mark, as in cp1252; UTF-8 if unset", .traits = kInCacheKey);
  FLAG(std::string, column_names, "", kWithData, kIndirect,
       "For tables with no header, as in label,title,text", .traits = kInCacheKey);
  FLAG(std::string, text_column, "text", kWithData, kIndirect, "The column that holds the text",
       .traits = kRemembered | kColumn | kInCacheKey, .aliases = "dataset_text_field source_lang");
  FLAG(std::string, text_pair_column, "", kWithData, kIndirect,
       "The column that holds a second text", .traits = kRemembered | kColumn | kInCacheKey,
       .tasks = "classification regression reranking embedding");
  FLAG(std::string, negative_column, "", kWithLabels, kIndirect,
       "The column that holds a text which does not match", .traits = kInCacheKey,
       .tasks = "embedding");
  FLAG(std::string, label_column, "label", kWithLabels, kIndirect,
       "The column that holds the class, the classes, the tags or the score",
       .traits = kRemembered | kColumn | kInCacheKey, .aliases = "label_column_name",
       .tasks = "ernie_pretrain classification regression reranking token_classification");
  FLAG(std::string, label_separator, "", kWithLabels, kIndirect,
       "Between the classes of a row that may have several, as in |",
       .traits = kRemembered | kInCacheKey, .tasks = "classification");
  FLAG(std::string, tag_names, "", kWithLabels, kIndirect,
       "For tags that are numbers, as in O,B-PER,I-PER", .traits = kRemembered | kInCacheKey,
       .tasks = "token_classification");
  FLAG(bool, skip_unlabelled_rows, false, kWithLabels, kIndirect,
       "Leave out rows whose label is empty, NA or the like", .traits = kInCacheKey,
       .tasks = "classification regression reranking");
  FLAG(std::string, decimal_mark, "", kWithLabels, kIndirect,
       "Of scores; as each file shows it if unset", .traits = kInCacheKey, .choices = ". ,",
       .tasks = "regression reranking");
  FLAG(std::string, target_column, "target", kWithLabels, kIndirect,
       "The column that holds a seq2seq target", .traits = kRemembered | kColumn | kInCacheKey,
       .aliases = "summary_column target_lang", .tasks = "seq2seq");
  FLAG(std::string, source_prefix, "", kWithData | kGenerate | kInference, kIndirect,
       "Goes before each seq2seq source", .traits = kRemembered | kInCacheKey, .tasks = "seq2seq");
  FLAG(bool, line_by_line, false, kWithLabels, kIndirect,
       "Each line of a text file is a text of its own", .traits = kInCacheKey,
       .tasks = "masked_lm");
  FLAG(bool, assistant_only_loss, true, kWithLabels, kIndirect,
       "Of chat rows, count only the assistant's turns", .traits = kRemembered | kInCacheKey,
       .tasks = "causal_lm");
  FLAG(bool, completion_only_loss, true, kWithLabels, kIndirect,
       "Of prompt and Alpaca rows, count only the answer", .traits = kRemembered | kInCacheKey,
       .tasks = "causal_lm");
  FLAG(int64_t, max_seq_length, 0, kWithData | kInference, kIndirect,
       "In tokens; 512 or the model's limit if unset", .traits = kRemembered, .least = 2,
       .aliases = "block_size max_source_length max_length");
  FLAG(int64_t, max_target_length, 0, kWithData, kIndirect, "In tokens; 128 if unset",
       .traits = kRemembered | kInCacheKey, .least = 2, .tasks = "seq2seq");
  FLAG(std::string, cache_dir, "", kWithData, kSameResult,
       "For tokenized data; ~/.cache/lockstep/data if unset", .traits = kPerHost | kStoredAbsolute);
  FLAG(bool, shuffle, true, kTrain | kTokenize, kChangesResult, "A new order each epoch");
  FLAG(bool, packing, false, kTrain, kChangesResult,
       "Fill sequences of --max_seq_length with whole rows; a batch counts those sequences",
       .tasks = "causal_lm masked_lm classification regression reranking token_classification");
  FLAG(bool, dataloader_drop_last, false, kTrain, kChangesResult,
       "Leave out an epoch's last step if it is short");
  FLAG(int64_t, max_train_samples, 0, kTrain | kTokenize, kIndirect, "Use only the first so many",
       .least = 1);
  FLAG(int64_t, max_eval_samples, 0, kWithLabels, kIndirect, "Use only the first so many",
       .least = 1);

  // MNLI's second dev set.
  DERIVED(std::string, mismatched_file, "");
  // The version of the rules by which files are read. A resume takes its checkpoint's.
  DERIVED(Reading, reading, Reading::kLatest);
};

// The size and the number of the steps.
GROUP(LoopFlags, loop) {
  HEADING("batch");
  FLAG(int64_t, per_device_train_batch_size, 8, kTrain, kChangesResult, "The micro-batch",
       .least = 1, .aliases = "per_gpu_train_batch_size");
  FLAG(int64_t, per_device_eval_batch_size, 8, kScoring | kPredict, kIndirect,
       "The batch outside training", .least = 1, .aliases = "per_gpu_eval_batch_size");
  FLAG(int64_t, gradient_accumulation_steps, 1, kTrain, kIndirect,
       "Micro-batches in a step, on each rank", .least = 1, .rival = "global_batch_size");
  FLAG(int64_t, global_batch_size, 0, kTrain, kIndirect, "Samples in a step, in place of the above",
       .least = 1, .rival = "gradient_accumulation_steps");

  HEADING("length");
  FLAG(double, num_train_epochs, 3, kTrain, kIndirect, "May have a fraction", .least = 1e-9,
       .rival = "max_steps");
  FLAG(int64_t, max_steps, -1, kTrain, kIndirect, "In place of the epochs", .least = -1,
       .rival = "num_train_epochs");
  FLAG(int64_t, seed, 42, kAll | kTokenize, kChangesResult,
       "For weights, order, dropout and sampling", .traits = kNotForInference, .most = 0x1p63);
};

// The update, and the schedule of its learning rate.
GROUP(OptimizerFlags, optimizer) {
  HEADING("optimizer");
  FLAG(std::string, optim, "adamw", kTrain, kIndirect, "The optimizer", .traits = kFixedForTraining,
       .choices = "adamw sgd", .synonyms = "adamw_torch=adamw adamw_torch_fused=adamw");
  FLAG(double, learning_rate, 5e-5, kTrain, kChangesResult, "At its peak");
  FLAG(double, weight_decay, 0, kTrain, kChangesResult, "Not on biases or norm weights",
       .traits = kFixedForTraining);
  FLAG(double, adam_beta1, 0.9, kTrain, kChangesResult, "Decay of the mean gradient",
       .traits = kFixedForTraining, .most = 1);
  FLAG(double, adam_beta2, 0.999, kTrain, kChangesResult, "Decay of the mean square",
       .traits = kFixedForTraining, .most = 1);
  FLAG(double, adam_epsilon, 1e-8, kTrain, kChangesResult, "Added to the divisor",
       .traits = kFixedForTraining, .least = 1e-37);
  FLAG(double, max_grad_norm, 1, kTrain, kChangesResult, "Clip to this global norm; 0 is off",
       .traits = kFixedForTraining);
  FLAG(std::string, lr_scheduler_type, "linear", kTrain, kChangesResult,
       "How the learning rate changes",
       .choices = "linear cosine polynomial constant constant_with_warmup warmup_stable_decay");
  FLAG(std::string, lr_scheduler_kwargs, "", kTrain, kChangesResult,
       "For warmup_stable_decay, as in {\"num_decay_steps\": 100}");
  FLAG(double, warmup_steps, 0, kTrain, kIndirect,
       "Steps over which the learning rate rises, or a share of all", .traits = kStepsOrShare,
       .rival = "warmup_ratio");
  FLAG(double, warmup_ratio, 0, kTrain, kIndirect, "The same, as a share of all steps", .most = 1,
       .rival = "warmup_steps");
};

// How one rank computes, and what it reports of that.
GROUP(ExecutionFlags, execution) {
  HEADING("runtime");
  FLAG(std::string, mode, "static", kRunning, kOrdersSums, "Both give the same bits",
       .traits = kFixed, .choices = "static eager");
  FLAG(std::string, device, "cpu", kAll, kIndirect, "`gpu` is another name for cuda",
       .traits = kFixed, .choices = "cpu cuda", .synonyms = "gpu=cuda");
  FLAG(int64_t, threads, 0, kAll, kSameResult, "For each rank; its share of the cores if unset",
       .traits = kPerHost | kNotForInference, .least = 1, .most = 1024);
  FLAG(std::string, isa, "", kAll, kIndirect,
       "amx, avx512_bf16, avx512, avx2 or sse2; the fastest if unset",
       .traits = kPerHost | kNotForInference);
  FLAG(std::string, gradient_sum, "exact", kTrain, kChangesResult, "In integers, or in fp32",
       .traits = kFixedForTraining, .choices = "exact fast");
  FLAG(bool, profile, false, kTrain, kSameResult,
       "Prints the time of each op, over the steps after the first");
  FLAG(std::string, trace_file, "", kRunning, kSameResult, "A timeline of all ranks, for Perfetto");
  FLAG(std::string, dump_passes, "", kAll, kSameResult,
       "A folder for each program's text after each pass", .traits = kNotStored);
};

// Mixed precision.
GROUP(PrecisionFlags, precision) {
  HEADING("precision");
  FLAG(bool, fp16, false, kAll, kIndirect, "Mixed precision in fp16, with a dynamic loss scale",
       .traits = kFixed);
  FLAG(bool, bf16, false, kAll, kIndirect, "Mixed precision in bf16", .traits = kFixed);
  FLAG(bool, tf32, false, kAll, kChangesResult,
       "On a GPU, fp32 products round their factors to TF32", .traits = kFixed);
  FLAG(std::string, fp16_opt_level, "O1", kAll, kIndirect,
       "O2 also reads weights in 16 bits; for bf16 too", .traits = kFixed, .choices = "O1 O2");
  FLAG(double, scale_loss, 32768, kTrain, kChangesResult, "The first loss scale", .least = 0x1p-10,
       .most = 0x1p126);
  FLAG(std::string, amp_custom_white_list, "", kAll, kIndirect, "More ops to run in 16 bits",
       .traits = kList | kFixed);
  FLAG(std::string, amp_custom_black_list, "", kAll, kIndirect, "More ops to run in fp32",
       .traits = kList | kFixed);
};

// What one rank does to save memory.
GROUP(MemoryFlags, memory) {
  HEADING("memory");
  FLAG(bool, recompute, false, kTrain, kSameResult,
       "Compute each block's activations again for backward", .traits = kFixedForTraining,
       .aliases = "gradient_checkpointing activation_checkpointing use_recompute");
  FLAG(std::string, memory_budget, "", kTrain, kSameResult,
       "For each rank, as in 16GiB; the machine's memory if unset", .traits = kPerHost);
  FLAG(bool, optimize_cast, false, kRunning, kSameResult,
       "Keep a 16-bit copy of each weight; if unset, in training with no recompute, sharding or "
       "offload",
       .traits = kImplied | kFixed);
  FLAG(bool, optimize_offload, false, kTrain, kSameResult,
       "Keep moments and master weights in a file, or off the GPU", .traits = kFixedForTraining,
       .aliases = "offload_optim");
  FLAG(std::string, offload_dir, "", kTrain, kSameResult, "For that file; --output_dir if unset",
       .traits = kPerHost | kStoredAbsolute);
};

// How the ranks share the model and the batch. Under a launcher, `nproc` becomes its count of
// ranks.
GROUP(LayoutFlags, layout) {
  FLAG(std::string, sharding, "", kTrain, kOrdersSums,
       "stage1, stage2 or stage3, and optionally `offload`", .traits = kList | kFixedForTraining);
  FLAG(int64_t, sharding_parallel_degree, -1, kTrain, kOrdersSums,
       "Ranks that share one state; all if unset", .traits = kFixedForTraining, .least = -1,
       .aliases = "sharding_degree");

  HEADING("processes");
  FLAG(int64_t, nproc, 1, kOnRanks, kOrdersSums,
       "Start so many ranks on this host; not needed under mpirun", .traits = kFixedForTraining,
       .least = 1, .most = 1 << 16);
  FLAG(int64_t, tensor_parallel_degree, 1, kOnRanks, kIndirect, "Ranks that divide each layer",
       .traits = kFixed, .least = 1, .most = 1 << 15);
  FLAG(int64_t, context_parallel_degree, 1, kScoring, kSameResult,
       "Ranks that divide a micro-batch's tokens", .traits = kFixed, .least = 1, .most = 1 << 15);
  FLAG(int64_t, pipeline_parallel_degree, 1, kOnRanks, kOrdersSums,
       "Ranks that divide the layers; static mode only", .traits = kFixed, .least = 1,
       .most = 1 << 15);
  FLAG(std::string, pipeline_schedule, "1F1B", kTrain, kOrdersSums,
       "The order of a pipeline's jobs", .traits = kFixedForTraining,
       .choices = "1F1B FThenB VPP ZBH1");
  FLAG(int64_t, virtual_pp_degree, 1, kTrain, kOrdersSums,
       "Stages on each rank; 2 under VPP if unset", .traits = kImplied | kFixedForTraining,
       .least = 1, .most = 1024);
  FLAG(std::string, pipeline_split, "", kOnRanks, kOrdersSums,
       "The modules that later stages begin with; by cost if unset",
       .traits = kList | kFixedForTraining);
  FLAG(int64_t, expert_parallel_degree, 1, kTrain, kOrdersSums,
       "Data-parallel ranks that share out each layer's experts", .traits = kFixedForTraining,
       .least = 1, .most = 1 << 15);
  FLAG(double, ddp_timeout, 1800, kOnRanks, kSameResult, "Seconds that a rank waits for another",
       .least = 1e-3);
  FLAG(int64_t, max_restarts, 0, kTrain, kSameResult,
       "Start a failed job again from its last checkpoint, so many times");

  // The number in --sharding, or zero.
  DERIVED(int, sharding_stage, 0);
};

// What is logged, evaluated and saved, and when.
GROUP(OutputFlags, output) {
  HEADING("output");
  FLAG(std::string, output_dir, "", kTrain | kInference | kExport, kSameResult,
       "For the model and the metrics, or for the program", .traits = kNotStored);
  FLAG(bool, overwrite_output_dir, false, kTrain | kInference | kExport, kSameResult,
       "Replace what an earlier run left there", .traits = kNotStored);
  FLAG(double, logging_steps, 10, kTrain, kIndirect,
       "Log every so many steps, or this share of all", .traits = kStepsOrShare, .least = 1e-9);
  FLAG(bool, log_weights_hash, false, kTrain, kSameResult,
       "Log a hash of the weights, which is the same in every layout");
  FLAG(double, eval_steps, 0, kTrain, kIndirect,
       "Evaluate every so many steps, or this share of all; each epoch if unset",
       .traits = kStepsOrShare, .least = 1e-9);
  FLAG(std::string, eval_strategy, "", kTrain, kIndirect, "`no` evaluates only at the end",
       .choices = "no steps epoch", .aliases = "evaluation_strategy");
  FLAG(bool, predict_with_generate, false, kScoring, kSameResult,
       "Also score a seq2seq model's generated text: ROUGE, BLEU and exact match",
       .aliases = "eval_with_do_generation", .tasks = "seq2seq");
  FLAG(double, save_steps, 500, kTrain, kSameResult,
       "Save a checkpoint every so many steps, or this share of all", .traits = kStepsOrShare,
       .least = 1e-9);
  FLAG(std::string, save_strategy, "steps", kTrain, kSameResult, "When to save checkpoints",
       .choices = "no steps epoch");
  FLAG(int64_t, save_total_limit, 0, kTrain, kSameResult,
       "Keep only so many; the newest and best always stay", .least = 1);
  FLAG(bool, load_best_model_at_end, false, kTrain, kIndirect,
       "Save the best evaluated weights as the model");
  FLAG(std::string, metric_for_best_model, "", kTrain, kIndirect,
       "What makes one best; the loss if unset");
  FLAG(bool, greater_is_better, false, kTrain, kIndirect,
       "If unset, true but for a loss or an error", .traits = kImplied);
  FLAG(int64_t, early_stopping_patience, 0, kTrain, kChangesResult,
       "Stop after so many evaluations in a row that are no new best", .least = 1);
  FLAG(double, early_stopping_threshold, 0, kTrain, kChangesResult,
       "For that, a new best must be better by more than this");
  FLAG(
      std::string, resume_from_checkpoint, "", kTrain, kSameResult,
      "A checkpoint's folder; `true` for the latest; `latest` also starts afresh if there is none");
  FLAG(bool, do_predict, false, kTrain, kSameResult,
       "After training, answer the rows of --test_file", .traits = kNotStored);
  FLAG(std::string, output_file, "", kPredict | kTrain | kExport, kSameResult,
       "For a GGUF model, or predictions; for those, standard output or --output_dir if unset",
       .traits = kNotStored);
  FLAG(std::string, format, "text", kInspect | kExport, kSameResult,
       "`export` writes hf, a folder, or gguf; `inspect` prints a program as text or dot",
       .traits = kImplied, .choices = "hf gguf text dot", .synonyms = "graphviz=dot");
  FLAG(std::string, quantize, "", kInference | kExport, kChangesResult,
       "The weights of a program: int8 or int4. Of a GGUF file: f16 (if unset), q8_0 or q4_0",
       .traits = kNotStored, .choices = "int8 int4 f16 q8_0 q4_0",
       .synonyms = "F16=f16 Q8_0=q8_0 Q4_0=q4_0");
  FLAG(bool, do_train, true, kTrain, kSameResult, "For other trainers' scripts; must be true");
  FLAG(bool, do_eval, true, kScoring, kSameResult,
       "For other trainers' scripts; needs validation data");

  // --resume_from_checkpoint was `true`, and is now `latest`.
  DERIVED(bool, must_resume, false);
};

// How text is generated.
GROUP(GenerationFlags, generation) {
  HEADING("generation");
  FLAG(std::string, prompt, "", kGenerate | kPredict, kChangesResult,
       "The text to continue, or the one row to predict");
  FLAG(std::string, system_prompt, "", kChat, kChangesResult,
       "The conversation's system turn; the template's own if unset");
  FLAG(int64_t, max_new_tokens, 50, kGenerate | kChat | kPredict, kChangesResult,
       "Stop after so many; for an answer, 512 if unset", .least = 1, .tasks = "causal_lm");
  FLAG(int64_t, min_new_tokens, 0, kWriting, kSameResult, "Do not end before so many",
       .tasks = kWriters);
  FLAG(std::string, stop, "", kWriting, kSameResult,
       "End with the token that completes this text, where \\n is a line's end; may be repeated",
       .traits = kRepeats, .aliases = "stop_strings", .tasks = kWriters);
  FLAG(double, temperature, 0, kWriting, kChangesResult, "Sample at this temperature; 0 is greedy",
       .tasks = kWriters);
  FLAG(int64_t, top_k, 0, kWriting, kChangesResult, "Sample among the likeliest so many; 0 is all",
       .tasks = kWriters);
  FLAG(double, top_p, 1, kWriting, kChangesResult,
       "Sample among the likeliest that have this share", .least = 1e-9, .most = 1,
       .tasks = kWriters);
  FLAG(double, min_p, 0, kWriting, kChangesResult,
       "Sample among those with at least this share of the likeliest's chance", .most = 1,
       .tasks = kWriters);
  FLAG(double, repetition_penalty, 1, kWriting | kScoring, kSameResult,
       "Above 1, tokens that have occurred become less likely", .least = 1e-6, .most = 1e6,
       .tasks = kWriters);
  FLAG(int64_t, no_repeat_ngram_size, 0, kWriting | kScoring, kSameResult,
       "No run of so many tokens occurs twice; 0 is off", .tasks = kWriters);
  FLAG(int64_t, num_beams, 1, kWriting | kScoring, kSameResult, "Search with so many beams",
       .least = 1, .most = 1024, .aliases = "generation_num_beams", .tasks = kWriters);
  FLAG(double, length_penalty, 1, kWriting | kScoring, kSameResult,
       "A beam's score is divided by its length to this power", .least = -16, .most = 16,
       .tasks = kWriters);
  FLAG(bool, use_generation_config, false, kWriting | kScoring, kSameResult,
       "Take the settings that no flag gives from the model's generation_config.json",
       .tasks = kWriters);
};

GROUP(CompileFlags, compile) {
  HEADING("compile");
  FLAG(std::string, for_, "", kCompile, kSameResult, "Training takes all flags of `train`",
       .traits = kNotStored, .choices = "inference training");
};

GROUP(ExportFlags, export_) {
  HEADING("export");
  FLAG(std::string, dtype, "float32", kExport, kChangesResult, "Of the saved weights",
       .choices = "float32 bfloat16 float16",
       .synonyms = "fp32=float32 bf16=bfloat16 fp16=float16");
};

GROUP(PlanFlags, plan) {
  HEADING("plan");
  FLAG(bool, json, false, kPlan, kSameResult,
       "Print JSON. With --memory_budget, it lists the layouts that fit");
};

GROUP(VerifyFlags, verify) {
  HEADING("verify");
  FLAG(int64_t, verify_steps, 3, kVerify, kSameResult,
       "Compare so many steps; the schedule stays that of the whole run", .least = 1);
};

GROUP(InspectFlags, inspect) {
  HEADING("inspect");
  FLAG(std::string, path, "", kInspect, kSameResult,
       "A program, checkpoint or model; the flag's name may be left out");
  FLAG(std::string, function, "", kInspect, kSameResult, "Of a program's functions, only this one");
  FLAG(int64_t, rank, 0, kInspect, kSameResult, "Whose program to print");
};
