// The converter, on files that PyTorch and Paddle wrote. tests/reference/make_pickles.py makes
// them.
#include "tests/support/run.h"

namespace lockstep {
namespace {

void Convert(const std::string& folder) {
  Shell("../python/python -B tools/convert/convert.py ", folder);
}

class Pickles : public testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(All, Pickles, testing::Values("torch", "torch_old", "paddle"),
                         [](const auto& info) { return info.param; });

TEST_P(Pickles, GiveTheirOwnFrameworksLogitsAfterTheCommandThatLoadingPrints) {
  const std::string source = "tests/testdata/pickles/" + GetParam();
  for (const std::string& name : ListFolder(source))
    Scratch("model/" + name, ReadFile(JoinPath(source, name)));
  const std::string folder = ScratchPath("model");
  const auto predict = [&] {
    return Json::Parse(Lockstep("predict --task=classification --model_name_or_path=", folder,
                                " --test_file=", folder, "/row.jsonl"));
  };
  EXPECT_FAILS(predict(), "python3 tools/convert/convert.py " + folder);
  Convert(folder);
  const Json::Array actual = predict()["logits"].AsArray();
  const Json::Array expected = Json::ParseFile(folder + "/row.jsonl")["logits"].AsArray();
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i)
    EXPECT_NEAR(actual[i].AsDouble(), expected[i].AsDouble(), 1e-5);
  EXPECT_FAILS(Convert(folder), "already has model.safetensors");
}

TEST(Converter, RunsNoCodeFromAFileAndLeavesNothingBehind) {
  // Unpickling this would make a folder.
  const std::string pickle = "cos\nmkdir\n(V" + ScratchPath("made") + "\ntR.";
  for (const std::string name : {"pytorch_model.bin", "model_state.pdparams"}) {
    Scratch(name + ".d/" + name, pickle);
    EXPECT_FAILS(Convert(ScratchPath(name + ".d")), "it asks to run os.mkdir");
  }
  EXPECT_FALSE(IsFolder(ScratchPath("made")));
  const std::string whole = ReadFile("tests/testdata/pickles/torch_old/pytorch_model.bin");
  Scratch("cut/pytorch_model.bin", whole.substr(0, whole.size() - 8));
  EXPECT_FAILS(Convert(ScratchPath("cut")), "damaged");
  EXPECT_EQ(ListFolder(ScratchPath("cut")).size(), 1);
}

}  // namespace
}  // namespace lockstep
