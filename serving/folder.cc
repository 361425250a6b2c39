#include "serving/folder.h"

#include <set>

#include "absl/strings/str_join.h"
#include "core/status.h"
#include "io/manifest.h"
#include "io/own_files.h"
#include "io/safetensors.h"
#include "io/sha256.h"
#include "static/ir/serialize.h"

namespace lockstep {
namespace {

// Where the first release wrote a program's files before it moved them.
constexpr char kEarlierStaging[] = "program.incomplete";

std::string NotAFile(const std::string& path) {
  Require(!IsFile(path), path, " is a file");
  return path;
}

int Degree(const Json& mesh, const char* name) {
  const int64_t degree = mesh.Int(name, 1);
  Require(degree >= 1 && degree <= 1 << 20, "the program's mesh is damaged");
  return static_cast<int>(degree);
}

}  // namespace

bool ProgramFolder::Is(const std::string& path) { return IsFile(JoinPath(path, kProgramFile)); }

ProgramFolder::ProgramFolder(std::string path) : path_(std::move(path)) {
  Require(IsFolder(path_), ErrorKind::kNotFound, "there is no program folder ", path_);
  Require(Is(path_), path_, " has no ", kProgramFile,
          ", so it is not a whole compiled program; `lockstep compile` writes one");
  manifest_ = ReadManifest(path_, kProgramFile, kProgramFolderVersion);
}

int ProgramFolder::ranks() const { return Degree(manifest_["mesh"], "ranks"); }

distributed::MeshOptions ProgramFolder::mesh() const {
  const Json& mesh = manifest_["mesh"];
  return {Degree(mesh, "sharding"), Degree(mesh, "pipeline"), Degree(mesh, "tensor")};
}

std::optional<std::string> ProgramFolder::Find(const std::string& file) const {
  return manifest_["files"].Has(file) ? std::optional(JoinPath(path_, file)) : std::nullopt;
}

std::optional<Tokenizer> ProgramFolder::LoadTokenizer() const {
  const bool token_types = manifest_["model"]["limits"].Int("token_types", 0) > 1;
  return Tokenizer::Load(std::bind_front(&ProgramFolder::Find, this), {reading(), token_types});
}

std::vector<std::string> ProgramFolder::FunctionNames() const {
  std::set<std::string> names;
  for (const Json& function : manifest_["functions"].AsArray())
    names.insert(function["name"].AsString());
  return {names.begin(), names.end()};
}

std::vector<ir::StaticProgram> ProgramFolder::Function(const std::string& name, int rank) const {
  std::vector<ir::StaticProgram> programs;
  for (const Json& function : manifest_["functions"].AsArray()) {
    if (function["name"].AsString() != name) continue;
    const Json::Array& files = function["ranks"].AsArray();
    Require(rank >= 0 && rank < std::ssize(files), path_, " has no program for rank ", rank);
    const std::optional<std::string> file = Find(files[rank].AsString());
    Require(file.has_value(), path_, " lacks ", files[rank].AsString());
    programs.push_back(
        WithContext(*file, [&] { return OrThrow(ir::Deserialize(ReadFile(*file))); }));
  }
  Require(!programs.empty(), path_, " has no function '", name, "'; it has ",
          absl::StrJoin(FunctionNames(), ", "));
  return programs;
}

const TensorMap& ProgramFolder::Tensors(bool writable) const {
  if (tensors_) return *tensors_;
  Require(Find(kProgramTensorsFile).has_value(), path_, " lacks ", kProgramTensorsFile);
  const SafetensorsReader reader(JoinPath(path_, kProgramTensorsFile));
  const auto mapping = std::make_shared<MappedFile>(reader.file());
  TensorMap tensors;
  for (const auto& [name, entry] : reader.entries()) {
    Require(entry.dtype && entry.offset % SizeOf(*entry.dtype) == 0, reader.path(), ": '", name,
            "' has an unknown dtype, or is not aligned");
    auto* bytes =
        reinterpret_cast<std::byte*>(const_cast<char*>(mapping->bytes().data())) + entry.offset;
    const Tensor& tensor = tensors[name] =
        NewState(name, StateKind::kConstant, {*entry.dtype, ToShape(entry.extents)});
    if (writable || CurrentDevice() != Device::kCpu) {
      StorageOf(tensor).OverwriteNow([&](void* data) { reader.Read(entry, data); });
    } else {
      StorageOf(tensor).Borrow(bytes, mapping);
    }
  }
  return tensors_.emplace(std::move(tensors));
}

ProgramWriter::ProgramWriter(const std::string& path, bool replaces,
                             const std::vector<std::string>& reserved)
    : path_(NotAFile(path)), lock_(path), staged_(path, {kProgramFile}) {
  std::vector<std::string> names = ListFolder(path_);
  for (const char* own : {kEarlierStaging, FolderLock::kFile, StagedFiles::kWorkFolder})
    std::erase(names, own);
  if (names.empty()) return;
  Require(ProgramFolder::Is(path_), path_, " holds other files, such as ", names[0],
          ", and a program needs a folder of its own");
  const Json earlier = FilesOfManifest(path_, kProgramFile, kProgramFolderVersion);
  Require(replaces, path_,
          " already holds a program; choose another folder, or pass --overwrite_output_dir");
  for (const std::string& name : reserved) RequireOwn(JoinPath(path_, name), earlier.Has(name));
  staged_.CheckReplacesOnly(earlier);
}

void ProgramWriter::AddFunction(const std::string& name, int variant,
                                const ir::StaticProgram& program) {
  Json::Array& ranks = functions_[{name, variant}];
  const std::string bytes = ir::Serialize(program);
  const auto [file, is_new] = files_.try_emplace(
      Sha256::Of(bytes),
      absl::StrCat(name, variant > 0 ? absl::StrCat(variant + 1) : "", "-", ranks.size(), ".pb"));
  if (is_new) WriteFile(JoinPath(staging(), file->second), bytes);
  ranks.emplace_back(file->second);
}

void ProgramWriter::RepeatRank(int rank) {
  for (auto& [function, ranks] : functions_) ranks.push_back(ranks[rank]);
}

void ProgramWriter::Commit(Json manifest) {
  std::map<std::string, TensorBytes> tensors;
  for (const auto& [name, tensor] : tensors_) {
    // A folded tensor is computed here, and not kept.
    const auto write = [&tensor](const ByteSink& sink) {
      if (StorageOf(tensor).pending_bytes() != tensor.type().bytes())
        return ScanBytes(tensor, sink);
      const Buffer bytes(tensor.type().bytes());
      StorageOf(tensor).Read(bytes.data());
      sink(BytesOf(std::span(bytes.data(), bytes.size())));
    };
    tensors[name] = {tensor.type(), write};
  }
  WriteSafetensors(JoinPath(staging(), kProgramTensorsFile), tensors, kBufferAlignment);
  Json::Array functions;
  for (const auto& [function, ranks] : functions_)
    functions.emplace_back(Json::Object{{"name", function.first}, {"ranks", ranks}});
  manifest.Set("format_version", kProgramFolderVersion);
  manifest.Set("functions", functions);
  manifest.Set("files", ChecksumsIn(staging()));
  WriteManifest(JoinPath(staging(), kProgramFile), manifest);
  const Json earlier = FilesOfManifest(path_, kProgramFile, kProgramFolderVersion);
  staged_.CheckReplacesOnly(earlier);
  staged_.Switch(earlier);
}

}  // namespace lockstep
