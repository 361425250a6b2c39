// Compiled functions and stored programs.
#include "python/binding/binding.h"

namespace lockstep::python {
namespace {

using TypeTable = std::map<std::string, std::pair<DType, Shape>>;

CompiledFunction CompileFor(const TensorFunction& function, const TypeTable& inputs,
                            int64_t micro_batches, PipelineSchedule schedule) {
  InputTypes types;
  for (const auto& [name, type] : inputs) types[name] = {type.first, type.second};
  return OrThrow(Compile(function, types, {.micro_batches = micro_batches, .schedule = schedule}));
}

TypeTable InputsOf(const Program& program) {
  TypeTable table;
  for (const auto& [name, type] : program.inputs()) table[name] = {type.dtype, type.shape};
  return table;
}

void BindGenerateOptions(nb::module_& module) {
  using OnToken = std::function<bool(int32_t, nb::str)>;
  nb::class_<GenerateOptions>(module, "GenerateOptions")
      .def(nb::init<>())
      .def("set_on_token",
           [](GenerateOptions& self, const OnToken& on_token) {
             self.on_token = [on_token](int32_t token, std::string_view piece) {
               const nb::gil_scoped_acquire gil;
               return on_token(token, LenientText(piece));
             };
           })
      // Program.generate in program.py has a keyword for each.
      .def_rw("max_new_tokens", &GenerateOptions::max_new_tokens)
      .def_rw("temperature", &GenerateOptions::temperature)
      .def_rw("top_k", &GenerateOptions::top_k)
      .def_rw("top_p", &GenerateOptions::top_p)
      .def_rw("seed", &GenerateOptions::seed)
      .def_rw("min_p", &GenerateOptions::min_p)
      .def_rw("repetition_penalty", &GenerateOptions::repetition_penalty)
      .def_rw("no_repeat_ngram_size", &GenerateOptions::no_repeat_ngram_size)
      .def_rw("min_new_tokens", &GenerateOptions::min_new_tokens)
      .def_rw("stop", &GenerateOptions::stop)
      .def_rw("num_beams", &GenerateOptions::num_beams)
      .def_rw("length_penalty", &GenerateOptions::length_penalty)
      .def_rw("early_stopping", &GenerateOptions::early_stopping);
  nb::class_<ServingLimits>(module, "ServingLimits")
      .def(nb::init<>())
      .def_rw("max_batch", &ServingLimits::max_batch)
      .def_rw("max_requests", &ServingLimits::max_requests)
      .def_rw("cache_bytes", &ServingLimits::cache_bytes);
}

}  // namespace

void BindPrograms(nb::module_& module) {
  nb::enum_<PipelineSchedule>(module, "PipelineSchedule")
      .value("FThenB", PipelineSchedule::kFThenB)
      .value("1F1B", PipelineSchedule::k1F1B)
      .value("VPP", PipelineSchedule::kVpp)
      .value("ZBH1", PipelineSchedule::kZbh1);
  // It keeps the GIL, which is all that guards the weights from other threads.
  nb::class_<CompiledFunction>(module, "CompiledFunction")
      .def_static("compile", &CompileFor)
      .def("__call__", &CompiledFunction::operator())
      .def("run_step", &CompiledFunction::RunStep)
      .def("text", &CompiledFunction::ToText)
      .def("save", [](const CompiledFunction& self, const std::string& folder) {
        OrThrow(SaveProgram(self, folder));
      });

  BindGenerateOptions(module);
  nb::class_<Prediction>(module, "Prediction")
      .def_ro("label", &Prediction::label)
      .def_ro("logits", &Prediction::logits);
  const nb::call_guard<nb::gil_scoped_release> without_gil;
  nb::class_<Program>(module, "Program")
      .def_static(
          "load",
          [](const std::string& folder, const ServingLimits& limits) {
            return OrThrow(Program::Load(folder, limits));
          },
          without_gil)
      .def("__call__", &Program::operator(), without_gil)
      .def("inputs", &InputsOf)
      .def("state", &Program::State)
      .def("configured_options", &Program::ConfiguredOptions)
      .def(
          "classify",
          [](const Program& self, const std::vector<TextPair>& texts) {
            return self.Classify(TextsOf(texts));
          },
          without_gil)
      .def("generate",
           [](const Program& self, const std::string& prompt, const GenerateOptions& options) {
             std::string text;
             {
               const nb::gil_scoped_release others_may_run;
               text = self.Generate(prompt, options);
             }
             return LenientText(text);
           });
}

}  // namespace lockstep::python
