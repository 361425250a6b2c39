"""Texts that tokenizers tend to get wrong."""

HARD_TEXTS = [
    "",
    " ",
    "Hello, world! It's 2026, isn't it? We'll see; they've said I'M fine.",
    "  leading and trailing  ",
    "tabs\tand\nnew\n\nlines\r\n\r\n  and   runs    of spaces \n",
    "no\u00a0break\u2009thin\u3000wide\u180emongolian\u200bzero\u2028line\u0085next\x0bv\x0cf\x1cs",
    "caf\u00e9 cafe\u0301 \u00c5ngstr\u00f6m na\u00efve \u0130stanbul STRA\u1e9eE \u039f\u0394\u039f\u03a3",
    "\u6211\u7231\u5317\u4eac\u5929\u5b89\u95e8\uff0c\u4f60\u597d\uff01mixed\u4e2d\u6587text\U00020000",
    "\u3053\u3093\u306b\u3061\u306f \ud55c\uad6d\uc5b4 \u0645\u0631\u062d\u0628\u0627 \u0928\u092e\u0938\u094d\u0924\u0947",
    "\U0001f600 \U0001f468\u200d\U0001f469\u200d\U0001f467 \U0001f44d\U0001f3fd\u2764\ufe0f \U0001f1eb\U0001f1f7",
    "\ufb01ne \u2460 \uff21\uff22 x\u00b2 \u00bd \u2026 \u2122 \u201cquoted\u201d \u2014 \u0663\u0664",
    "1234567 3.14159 1,000,000 $5+4=9^2 a_b `c` |d| ~e",
    "control\x01\x7f\ufffd\ufeff\u00ad\ue000\u0378chars",
    "<|endoftext|>a <|endoftext|> b [SEP] c[MASK]d </s> e<s>f <extra_id_0> <unk> g",
    "a" * 150 + " " + "ab" * 30,
]
