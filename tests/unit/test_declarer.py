import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmf_dpt.data.datasets.gqa import Gqa
from mmf_dpt.declarations import words
from mmf_dpt.declarations.interface import MASK
from mmf_dpt.declarations.rules import RuleDeclarer, declare

FROM_THE_PAPER = """
What color are the gloves? | the gloves are [MASK].
Who is swinging the bat? | the [MASK] is swinging the bat.
Is this a bed or a cabinet? | this is a [MASK].
Are there any black gloves or hats? | [MASK]
Could this roof be tiled? | [MASK]
What is the vehicle that is to the right of the man? | the vehicle is a [MASK].
On which side of the image is the woman? | the woman is on the [MASK] of the image.
Which color is the shirt? | the shirt is [MASK].
What is beneath the microwave? | the [MASK] is beneath the microwave.
Which kind of vehicle is in front of the flag? | the vehicle is a [MASK].
What is the man doing? | the man is [MASK].
What does the sign say? | the sign says the [MASK].
How clean is the concrete sidewalk? | the sidewalk is [MASK].
Is the boy to the right or to the left of the curtain? | the boy is to the [MASK] of the curtain.
Is the soccer player that is to the left of the ball female or male? | the soccer player is [MASK].
What device is the woman holding? | the woman is holding the [MASK].
What is the light blue sky higher than? | the sky is higher than the [MASK].
"""
FROM_ELSEWHERE = """
What's the astronaut leaning against? | the astronaut is leaning against the [MASK].
What did the heron catch? | the heron caught the [MASK].
Who repairs the harpsichord? | the [MASK] repairs the harpsichord.
How many lanterns are there in the temple? | there are [MASK] lanterns in the temple.
How many legs does the robot have? | the robot has [MASK] legs.
Where is the submarine parked? | the submarine is parked in the [MASK].
Why is the tundra so dry? | the tundra is so dry because [MASK].
Whose trumpet is on the stage? | the [MASK]'s trumpet is on the stage.
The anvil behind the forge is what color? | the anvil is [MASK].
What is the color of the kayaks? | the kayaks are [MASK].
Is the goblet made of pewter or glass? | the goblet is made of [MASK].
Does the cloak look new or worn? | the cloak is [MASK].
Is the runner out or safe? | the runner is [MASK].
Is the oven on or not? | [MASK]
Isn't it raining? | [MASK]
What do you think the wizard is holding, a wand or a staff? | the wizard is holding the [MASK].
What do the flute and the harp have in common? | the flute and the harp have the [MASK] in common.
What is the thing that the owl is sitting on? | the thing is a [MASK].
In this sketch, who is rowing? | the [MASK] is rowing.
Name the tallest tower. | the answer is [MASK].
How many owls are in the barn? | there are [MASK] owls in the barn.
Who many herons are fishing? | [MASK] herons are fishing.
How much for a lantern? | it is [MASK] for a lantern.
Are there 3 or 4 kayaks? | there are [MASK] kayaks.
Where is the wizard sitting? | the wizard is sitting on the [MASK].
Where is the heron looking? | the heron is looking at the [MASK].
Where is the submarine going? | the submarine is going to the [MASK].
Where is the anvil from? | the anvil is from the [MASK].
Where is there a lantern? | there is a lantern in the [MASK].
Why does the robot have wheels? | the robot has wheels because [MASK].
Why do they all wear cloaks? | they wear cloaks because [MASK].
Why isn't the anvil hot? | the anvil is not hot because [MASK].
What's color is the kayak? | the kayak is [MASK].
What time was this sketch made? | this sketch was made at [MASK].
What time does the sundial show? | the sundial shows [MASK].
What country is this temple located? | this temple is located in the [MASK].
Which way is the heron facing? | the heron is facing [MASK].
How long has the owl been there? | the owl has been there for [MASK].
Approximately how fast is the robot running? | the robot is running [MASK].
How is the kayak tied to the pier? | the kayak is tied to the pier with [MASK].
How can you tell it is winter? | you can tell it is winter because [MASK].
What color lantern is lit? | the lantern is [MASK].
Which one is rowing? | the [MASK] is rowing.
The shadow of what animal is on the wall? | the shadow of the [MASK] is on the wall.
Is the owl or the heron taller? | the [MASK] is taller.
How long has the owl near the barn been there? | the owl has been there for [MASK].
How many times does the letter P appear in this image? | the letter p appears [MASK] times in this image.
Any owls in the barn? | [MASK]
What is the owl holding? Reply in one word. | the owl is holding the [MASK].
I have two lanterns. What color is the left one? Thank you. | the left one is [MASK].
Is the oven on? Answer yes or no. | [MASK]
Hi, can you please tell me what this anvil is? | this anvil is a [MASK].
Could you tell me what color my cloak is, please? | my cloak is [MASK].
Can you tell me what this label says? | this label says the [MASK].
Please tell me the color of this cloak. | this cloak is [MASK].
I need to know how many owls there are | there are [MASK] owls.
Can you tell me if the oven is on? | [MASK]
Do you know whether the cloak is red or green? | the cloak is [MASK].
Can you see the owl? | [MASK]
What is this and how old is it? | this is a [MASK].
Is/Are the kayak wet? | [MASK]
Which kayak is empty? | the empty kayak is the [MASK].
Which animal is brown? | the animal is a [MASK].
What can sink a kayak? | the [MASK] can sink a kayak.
What is the bird (upper left) seen above the barn? | the bird is a [MASK].
What is the wizard using to stir the soup? | the wizard is using the [MASK] to stir the soup.
What is the shadow consistent with? | the shadow is consistent with the [MASK].
Was a harp or flute used to play the tune? | the answer is [MASK].
Was liegt auf dem Tisch? | the answer is [MASK].
"""


@pytest.mark.parametrize("line", [line for line in (FROM_THE_PAPER + FROM_ELSEWHERE).splitlines() if line])
def test_declaration(line):
    question, expected = line.split(" | ")
    assert declare(question) == expected


@pytest.mark.parametrize(
    "typed",
    ["what's the man holding", "  WHAT IS THE MAN  HOLDING ??\r\n", "What\u2019s the man\u00a0holding?"],
)
def test_the_way_of_typing_changes_nothing(typed):
    assert declare(typed) == "the man is holding the [MASK]."


GRAMMAR_WORDS = sorted(words.AUXILIARIES | words.WH_WORDS) + list(
    words.word_set("the a this there of on to in front or or not , and many kind color side left called made doing")
)
ANY_WORD = st.sampled_from([*sorted(GRAMMAR_WORDS), "man", "red", "holding", "wears", "do you think", MASK])


@given(st.lists(st.lists(ANY_WORD, max_size=9).map(" ".join) | st.text(), max_size=20))
def test_any_text_gives_one_line_with_one_mask(questions):
    declarations = RuleDeclarer()(questions)
    assert [(text.count(MASK), len(text.splitlines())) for text in declarations] == [(1, 1)] * len(questions)


def test_a_bare_mask_marks_the_yes_no_questions_of_real_gqa(shared):
    rows = Gqa(shared / "gqa").questions(["train"]).arrow.to_pylist()
    assert [row for row in rows if (declare(row["question"]) == MASK) != (row["answer"] in ("yes", "no"))] == []
