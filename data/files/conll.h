// CoNLL files: a word and its tags on each line, and a blank line after each sentence.
#pragma once

#include "data/files/data_file.h"
#include "data/files/row_sink.h"

namespace lockstep {

// True by the name alone.
bool IsConllFile(std::string_view path);

// Gives a row for each sentence, with a list under each of the format's columns: the words, and
// perhaps the tags. Those are a line's first and last cell, unless the dialect names the columns.
// In a .conllu file they are the form and the universal part of speech.
void ReadConll(const DataFile& file, const RowFormat& format, const RowSink& sink);

}  // namespace lockstep
