"""The English word classes that the rules rest on."""


def _set(words: str) -> frozenset[str]:
    """Underscores join the words of a phrase."""
    return frozenset(word.replace("_", " ") for word in words.split())


HESITATIONS = _set("um umm uh uhh er erm ah eh hm hmm")
GREETINGS = _set("hey hi hello hiya yo oi ok okay hay")
LEAD_INS = (
    HESITATIONS
    | GREETINGS
    | _set("""oh so and but well now then also right alright all_right yes yeah yep no nope sorry
    please actually anyway wait look listen thanks thank_you cheers morning good_morning
    good_afternoon good_evening good_night goodnight bye goodbye great cool perfect nice good fine
    sure excuse_me pardon by_the_way you_know i_mean quickly first next finally meanwhile hang_on
    hold_on come_on go_on go_ahead carry_on moving_on move_on shut_up speak_up slow_down hurry_up
    wake_up one_more_thing quick_question never_mind well_done dear""")
)
"""What may come before a name that is being called."""

BACKCHANNELS = HESITATIONS | _set("""mm mmm mhm mhmm mmhm mmhmm hmmm huh aha uhhuh oh ooh yeah yep
    yup yes ok okay right alright all_right sure cool nice great good wow true exactly totally
    interesting i_see got_it gotcha makes_sense that_makes_sense fair_enough of_course ha haha hah
    perfect 嗯 哦 对 好""")
CONSENT = _set("yes sure of_course")
STOPS = _set("stop wait no enough cancel quiet pause")

QUESTION_WORDS = _set("what when where who whom whose which why how")
MODALS = _set("can could will would shall should may might must")
PLURAL_AUXILIARIES = _set("do have are am were")
AUXILIARIES = MODALS | PLURAL_AUXILIARIES | _set("is was has had does did")
SUBJECTS = _set("i you u we he she they there anyone anybody someone somebody everyone anything")
POINTERS = _set("it this that these those")
ARTICLES = _set("a an the my your our their his her its some any every another")
OBJECTS = POINTERS | ARTICLES | _set("me us him them everyone everything something all")
PARTICLES = _set("on off up down out in back over")
PREPOSITIONS = _set("""to for with without about from of at by on in into like than as via through
    against towards toward around behind near after before between versus per unlike""")
CONJUNCTIONS = _set("and or but because if whether while since until unless although nor plus")
ADVERBS = _set("""just always never already also actually really still probably only even usually
    often sometimes apparently definitely basically literally totally kind kinda sort once almost
    clearly obviously maybe quickly""")
TIMES = _set("""today tomorrow tonight yesterday monday tuesday wednesday thursday friday saturday
    sunday noon morning afternoon evening week month year minutes minute seconds hours hour""")

PAST_OR_COMMAND = _set("set put read cut let shut hit quit split reset")
COMMANDS = PAST_OR_COMMAND | _set("""add answer ask be begin book bring buy calculate call cancel
    change check clear close compare confirm continue convert copy count create define delete
    describe dim divide do draft drop email end explain find finish fix forget get give go help
    hold include invite keep list lock log look lower make mark message move multiply mute name
    note open order pause pick ping play post print pull push raise recap recommend record remember
    remind remove rename repeat reply reschedule resume rewind round run save say schedule scratch
    search send share show skip slow speak spell start stop suggest summarise summarize switch take
    talk tell text translate try turn undo unmute update use wait wake walk write""")
FRAGMENTS = _set("""any another quick one next same again louder slower more less enough thoughts
    ideas directions status news weather time timer volume lights question if in for on from""")
"""Openings of a request with no verb: "Nova, next slide"."""

PAST_TENSES = _set("""said told gave got took made went sent found thought knew wrote kept came saw
    heard forgot broke brought ran meant caught left lost spoke understood chose did had felt
    became began built drew paid sang sat slept stood taught threw woke won froze misheard
    misunderstood""")
LOOKING_BACK = _set("yesterday earlier already ago last_week last_time last_night this_morning")
QUOTING = _set("""say says said saying yell yells yelled shout shouts shouted type typed was_like
    i'm_like goes word phrase""")
TAKE_A_PERSON = _set("""ask asks asked asking tell tells told telling let lets letting use uses used
    using try tried trying call calls called calling named name get got make made love loves like
    likes hate hates trust trusts blame thank thanked mute muted unmute invite invited add added
    install installed prefer meet met hear heard see saw watch give gave want wants need needs
    remove replace restart fix test testing teach bought buy mention mentioned miss disable enable
    configure update kick keep be been being not even only just maybe how why when where what""")
INTRANSITIVES = _set("""think know mean say said agree help stop go repeat understand reckon suggest
    recommend continue listen wait work do doing explain remember check start see hear""")
CLOSERS = (
    POINTERS
    | TIMES
    | _set("""me us you please again now then there here right wrong enough job work much lot
    question instead too though help thanks sorry correct true helpful second moment sec idea
    time think mind""")
)
"""Words that can end a remark, so that a name after them is being called."""

ROLES = _set("""assistant bot agent ai app tool thing system model software product name one best
    worst only reason same new voice friend dog cat project""")
ADJECTIVES = _set("""new old little big weird bad strange slight terrible awful loud fresh dried
    poor stupid own other whole one""")
GROUPS = _set("""guys you_guys everyone everybody folks team y'all you_two you_all people kids dude
    mate honey babe mom mum dad buddy""")
TO_THE_ROOM = _set("""guys you_two you_all y'all any_of_you either_of_you both_of_you all_of_you
    does_anyone does_anybody did_anyone did_anybody can_someone can_somebody could_someone
    can_anyone has_anyone anyone_else anybody_else anyone_want anyone_have anyone_know does_everyone
    is_everyone can_everyone did_everyone who_wants shall_we told_you let's_move_on let's_get_back
    let's_get_started let's_wrap moving_on as_i_was_saying where_were_we this_thing that_thing
    i_know_right the_bot the_assistant the_ai""")
REPORTING = _set("says said thinks thought heard knows understood misheard works worked got keeps")
CONCLUSIONS = _set("""i'll we'll let's we_should we_can i_guess looks_like sounds_like that_means
    there_you_go there_we_go we've_got we_have that_gives""")
"""After an answer, these tell the others what follows from it."""

CHOOSING = _set("take have do make try use need go_with say add")
CONTINUATIONS = _set("and also what_about how_about then same actually can_you could_you")

DANGLING = (
    HESITATIONS
    | CONJUNCTIONS
    | _set("""a an the my your our their to of with from at into than for about between i we i'm
    we're it's that's there's what's where's who's how's when's let's very called named
    can_you could_you would_you will_you tell_me give_me show_me remind_me is_there""")
)
"""A statement seldom ends on these."""

NEVER_ENDING = HESITATIONS | _set("a an the my your our their and but because can_you could_you")
"""Nor does a question end on these."""

EVERYDAY = (
    LEAD_INS
    | BACKCHANNELS
    | QUESTION_WORDS
    | AUXILIARIES
    | SUBJECTS
    | OBJECTS
    | PREPOSITIONS
    | CONJUNCTIONS
    | PARTICLES
    | ADVERBS
    | TIMES
    | COMMANDS
    | PAST_TENSES
    | CLOSERS
    | GROUPS
    | _set("""same many more most much not none nothing know see makes mine man here very two three
    four five six seven eight nine ten each either else ever later less nah seriously honestly
    agreed done ready luckily sadly clear""")
)
"""Too common to be taken for a misspelt name."""
