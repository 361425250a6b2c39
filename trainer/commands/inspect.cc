#include "trainer/commands/inspect.h"

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "core/text.h"
#include "distributed/dry_run.h"
#include "io/safetensors.h"
#include "models/hf/adapter_folder.h"
#include "serving/folder.h"
#include "static/ir/graphviz.h"
#include "static/ir/text.h"
#include "trainer/checkpoint/checkpoint.h"
#include "trainer/config/flags.h"

namespace lockstep::trainer {
namespace {

struct ListedTensor {
  std::string dtype;
  Extents extents;
};

void PrintTensors(const std::map<std::string, ListedTensor>& tensors, std::ostream& out) {
  int width = 0;
  int64_t elements = 0;
  for (const auto& [name, tensor] : tensors) width = std::max(width, static_cast<int>(name.size()));
  for (const auto& [name, tensor] : tensors) {
    out << absl::StrFormat("%-*s  %s%s\n", width, Printable(name), Printable(tensor.dtype),
                           ToString(ToShape(tensor.extents)));
    elements += NumElements(tensor.extents);
  }
  out << tensors.size() << " tensors, " << elements << " elements\n";
}

void InspectWeights(const models::WeightFiles& files, std::ostream& out) {
  std::map<std::string, ListedTensor> tensors;
  for (const std::string& name : files.Names()) {
    const SafetensorsReader::Entry& entry = files.EntryOf(name);
    tensors[name] = {entry.dtype ? std::string(NameOf(*entry.dtype)) : entry.dtype_name,
                     entry.extents};
  }
  PrintTensors(tensors, out);
}

void InspectCheckpoint(const Checkpoint& checkpoint, std::ostream& out) {
  out << "A checkpoint after step " << checkpoint.state()["step"].AsInt()
      << ". Its checksums hold.\n";
  for (const auto& [name, value] : checkpoint.state()["settings"].AsObject()) {
    if (!value.Is<Json::Object>()) out << "  " << Printable(name + ": " + value.ToString()) << '\n';
  }
  std::map<std::string, ListedTensor> tensors;
  for (const auto& [name, entry] : checkpoint.tensors().AsObject()) {
    tensors[name].dtype = entry["dtype"].AsString();
    for (const Json& length : entry["shape"].AsArray())
      tensors[name].extents.push_back(length.AsInt());
  }
  PrintTensors(tensors, out);
}

void PrintProgram(bool as_text, const ir::StaticProgram& program, const std::string& title,
                  std::ostream& out) {
  out << (as_text ? absl::StrCat("# ", title, "\n", ir::Print(program))
                  : ir::ToGraphviz(program, title));
}

void InspectProgram(const Options& options, const ProgramFolder& folder, std::ostream& out) {
  const InspectFlags& flags = options.inspect;
  const bool as_text = options.output.format == "text";
  Require(flags.rank < folder.ranks(), "--rank=", flags.rank, ": the program has ", folder.ranks(),
          " ranks");
  const auto rank = static_cast<int>(flags.rank);
  const distributed::DryRunMesh mesh(rank, folder.ranks(), folder.mesh());
  std::vector<std::string> names = folder.FunctionNames();
  if (as_text) {
    out << "# A program of the kind '" << folder.kind() << "', in format version "
        << folder.manifest()["format_version"].AsInt()
        << ". Its checksums hold.\n# Ranks: " << folder.ranks()
        << ". Functions: " << absl::StrJoin(names, ", ") << ".\n";
    for (const char* key : {"fixed", "flags"}) {
      if (folder.manifest().Has(key))
        out << "# " << key << ": " << Printable(folder.manifest()[key].ToString()) << '\n';
    }
  } else {
    names = {folder.kind() == "training" ? "train" : "forward"};
  }
  if (!flags.function.empty()) names = {flags.function};
  for (const std::string& name : names) {
    for (const ir::StaticProgram& program : folder.Function(name, rank))
      PrintProgram(as_text, program, absl::StrCat(name, ", on rank ", rank), out);
  }
}

}  // namespace

void Inspect(const Options& options, std::ostream& out) {
  const std::string& path = options.inspect.path;
  Require(!path.empty(),
          "give the program, checkpoint or model to inspect, as in `lockstep inspect out/model`");
  const std::string& format = options.output.format;
  Require(format == "text" || format == "dot", "--format=", format,
          " is for `export`; `inspect` prints text or dot");
  if (ProgramFolder::Is(path)) return InspectProgram(options, ProgramFolder(path), out);
  RefuseFlags(options, {"format", "function", "rank"},
              "on " + path + ", which is not a program folder");
  if (IsFile(JoinPath(path, kCheckpointFile))) return InspectCheckpoint(Checkpoint(path), out);
  if (IsFile(path)) return InspectWeights(models::WeightFiles(path), out);
  ModelFiles files(path);
  if (const std::optional<std::string> adapter = files.Find(models::kAdapterConfigFile)) {
    out << "An adapter: " << Printable(Json::ParseFile(*adapter).ToString()) << '\n';
    return InspectWeights(models::WeightFiles(files.Get(models::kAdapterWeightsFile)), out);
  }
  InspectWeights(models::WeightFiles(files), out);
}

}  // namespace lockstep::trainer
